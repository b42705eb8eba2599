"""Commands in the real sandbox, with the owner at work beside them."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bus_schema.base import OWNER
from bus_schema.calls import ToolCall
from services.lib.config.settings import Shell
from services.machine.policy import decide
from services.machine.undo.store import OUTSIDE
from tests.support.system import need, wait_until

WAIT = "until [ -e go ]; do sleep 0.01; done"


@pytest.fixture
def folder(bridge, request):
    need("bwrap")
    folder = bridge.root / re.sub(r"\W", "_", request.node.name)[:60]
    folder.mkdir()
    return folder


def while_running(bridge, folder, script, owners_work):
    """The script's `WAIT` ends once the owner has done the work."""
    (folder / "run.sh").write_text(script.replace("WAIT", f"mkdir -p __pycache__; {WAIT}"))
    with ThreadPoolExecutor() as threads:
        call = threads.submit(bridge.call, "local_shell", command="sh run.sh", cwd=str(folder))
        wait_until((folder / "__pycache__").exists)
        owners_work()
        (folder / "go").touch()
        return call.result()


def test_l8_a_save_in_a_commands_last_second_is_not_the_commands(bridge, folder):
    mine = folder / "mine.py"
    mine.write_text("1")
    bridge.call("write_file", path=str(folder / "earlier"), content="x")
    assert "changed" not in while_running(bridge, folder, "WAIT", lambda: mine.write_text("2"))
    assert "write_file" in bridge.cli("undo").stdout and mine.read_text() == "2"


def test_a_commands_own_writes_go_back_unasked_however_it_names_them(bridge, folder):
    for name in ("edited", "real", "gone", "moved", "mode", "mine", "deleted_by_me", "sub/inner"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("1")
    (folder / "link").symlink_to("real")
    script = """sed -i s/1/2/ edited; echo 2 > link; rm gone; mv moved sub/../arrived; chmod 700 "$PWD/mode"; rm -r sub/
        echo 2 >> arrived; mkdir -p new/deep; (cd new; echo 2 > deep/é)
        { echo 2; echo 3 >> /dev/stdout; } > printed; WAIT"""

    def work():
        (folder / "mine").write_text("2")
        (folder / "deleted_by_me").unlink()

    while_running(bridge, folder, script, work)
    bridge.cli("undo")
    files = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
    del files["run.sh"], files["go"]
    assert files == dict.fromkeys(["edited", "real", "link", "gone", "moved", "mode", "sub/inner"], "1") | {"mine": "2"}
    assert not (folder / "mode").stat().st_mode & 0o100 and not (folder / "new").exists()


@pytest.mark.parametrize(("script", "place"), [("echo 2 > old/both", "old"), ("mv old new", "new")])
def test_a_file_that_both_may_have_written_makes_the_undo_ask(bridge, folder, script, place):
    (folder / "old").mkdir()
    (folder / "old/both").write_text("1")
    both = folder / place / "both"
    while_running(bridge, folder, f"{script}; WAIT", lambda: both.write_text("the owner's"))
    refused = bridge.cli("undo", check=False)
    assert refused.returncode == 1 and "both" in refused.stderr and both.read_text() == "the owner's"


def test_l8_saves_beside_a_dev_server_are_not_the_servers(bridge, folder):
    key = bridge.key(label="serves")
    started = bridge.call("local_shell", key["key"], command=f"echo up > log; {WAIT}", cwd=str(folder), background=True)
    wait_until((folder / "log").exists)
    bridge.call("local_shell", command="true")
    (folder / "mine.py").write_text("2")
    (folder / "go").touch()
    assert "exit 0" in bridge.call("get_job", key["key"], id=re.search(r"job_\w+", started)[0])
    assert [each["paths"] for each in bridge.json("undo", "--list", "--key", key["id"])] == [1]
    bridge.cli("undo", "--key", key["id"])
    assert (folder / "mine.py").read_text() == "2" and not (folder / "log").exists()


async def test_what_no_command_wrote_can_still_be_taken_back_by_the_owner(project):
    file = project.put("a", "1")
    await project.command(file.unlink, wrote=[])
    assert (await project.undo()).outcome == "not_found"
    await project.undo(key=OUTSIDE)
    assert file.read_text() == "1"


async def test_a_reading_command_does_not_wait_for_the_first_copy(project):
    machine, release = project.machine, threading.Event()
    project.put("unsaved")
    busy = machine.tasks.spawn(machine.history.run(release.wait))
    call = project.new_call(ToolCall("local_shell", {"command": "ls"}))
    try:
        async with machine.checkpoints.around(call, machine.path_rules(OWNER), only_reads=True):
            assert not busy.done() and not machine.history.is_watched()
    finally:
        release.set()


READS = ["ls -la", "cat a | head -3", "git status --short", "rg x src 2>/dev/null", "find . -name '*.py'", "cd a && ls"]
WRITES = ["ls > a", "cat a >> b", "ls &> a", "ls >| a", "cat <> a", "ls >& a", "ls > $x", "{ ls; } > a", "./ls"]
WRITES += ["echo $(touch a)", "find . -delete", "find . $x", "find *", "git diff --output=a", "git stash", "PATH=. ls"]
WRITES += ["rg --pre ./x y", "ls; python x.py", "ls() { touch a; }; ls", "cat <(touch a)"]


@pytest.mark.parametrize("line", READS + WRITES)
def test_only_lines_that_surely_change_nothing_count_as_reading(line):
    assert decide(line, "bash", Shell(), sandboxed=True, cwd=None).only_reads == (line in READS)
