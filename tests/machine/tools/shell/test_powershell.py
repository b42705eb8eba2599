import pytest

from tests.support.commands import finished
from tests.support.system import need


@pytest.fixture
def run(bridge):
    need("pwsh")
    return lambda command: finished(bridge, bridge.call("run_powershell", command=command))


def test_output_is_plain_text_and_the_folder_persists(run, bridge):
    (bridge.root / "süd").mkdir()
    result = run("'é ✓ \"q\"'; [pscustomobject]@{Name = 'row'}; Set-Location süd # the end")
    assert result.startswith('é ✓ "q"\n') and "----\nrow\n" in result and "\x1b" not in result
    assert bridge.call("local_shell", command="pwd") == f"{bridge.root}/süd\n[exit 0]"


@pytest.mark.parametrize(
    ("command", "code", "said"),
    [
        ("[pscustomobject]@{Name = 'kept'}; exit 7", 7, "kept"),
        ("ls /no-such-folder", 2, "no-such-folder"),
        ("/bin/false; 'on'", 0, "on"),
        ("throw 'broken'", 1, "broken"),
        ("no-such-command", 1, "no-such-command"),
        ("Get-Item missing.txt", 1, "missing.txt"),
    ],
)
def test_exit_codes_are_true(run, bridge, command, code, said):
    result = run(command).replace(bridge.env["PATH"], "")  # A hint gives it, and a folder may have any name.
    assert f"[exit {code}" in result and said in result and "__" not in result, result


def test_it_is_confined(run, bridge):
    (bridge.root / ".env").write_text("hunter2")
    result = run(f"Get-Content {bridge.root}/.env")
    assert "hunter2" not in result and "masked" in result
