"""The file tools and `hawser undo`, through every hop."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.system import need, wait_until


def test_an_agent_works_and_the_owner_takes_it_back(bridge):
    file = bridge.root / "work" / "a.txt"
    assert not bridge.call("write_file", path="work/a.txt", content="one\r\ntwo\r\n").failed
    assert bridge.call("list_files", path="work") == "work/a.txt (10 B)"
    assert bridge.call("search_files", pattern="two$", path="work") == "work/a.txt:2:two"
    assert not bridge.call("edit_file", path="work/a.txt", old="one\ntwo", new="1\n2").failed
    assert bridge.call("read_file", path="work/a.txt") == "1\r\n2\r\n"
    assert "CRLF" in bridge.call("file_info", path="work/a.txt")
    assert not bridge.call("move_path", src="work/a.txt", dst="work/b.txt").failed
    assert not bridge.call("delete_file", path="work", recursive=True).failed
    assert not bridge.call("undo_change").failed
    bridge.cli("undo")
    assert "edit_file work/a.txt" in bridge.cli("undo").stdout
    assert file.read_bytes() == b"one\r\ntwo\r\n"


def test_the_audit_has_an_edit_as_a_diff_and_nothing_that_was_read(bridge):
    (bridge.root / "seen.txt").write_text("for the agent's eyes\n")
    (bridge.root / "edited.txt").write_text("a\nb\n")
    assert bridge.call("read_file", path="seen.txt") == "for the agent's eyes\n"
    assert "eyes" in bridge.call("search_files", pattern="agent", path="seen.txt")
    bridge.call("edit_file", path="edited.txt", old="b", new="c")
    assert "eyes" not in json.dumps(bridge.records())
    data = bridge.records(tool="edit_file", outcome="ok")[-1]["data"]
    assert data["undo"] and data["diff"].endswith("@@ -1,2 +1,2 @@\n a\n-b\n+c")


@pytest.mark.parametrize("content", ['{"n":  1.0}', "null", "[1,  2]", ""])
def test_content_is_never_parsed(bridge, content):
    assert not bridge.call("write_file", path="as-is", content=content).failed
    assert (bridge.root / "as-is").read_text() == content


@pytest.mark.parametrize("empty", ["", None])
def test_an_empty_option_is_left_out_and_an_empty_replacement_is_not(bridge, empty):
    (bridge.root / "gaps.txt").write_text("keep drop")
    assert not bridge.call("edit_file", path="gaps.txt", old=" drop", new="", all=empty).failed
    assert bridge.call("read_file", path="gaps.txt", offset=empty, limit=empty) == "keep"
    assert bridge.call("search_files", pattern="^keep", glob=empty, path=empty) == "gaps.txt:1:keep"


def test_the_owner_lists_and_undoes_one_agents_changes(bridge):
    key = bridge.key(label="busy")
    for name in ("x1", "x2"):
        bridge.call("write_file", key["key"], path=name, content="1")
    assert [each["title"] for each in bridge.json("undo", "--list", "--key", key["id"])] == [
        "write_file x2",
        "write_file x1",
    ]
    assert bridge.cli("undo", "--key", "", check=False).returncode == 2
    (bridge.root / "x1").write_text("the owner's")
    done = bridge.cli("undo", "--key", key["id"], "--since", "1h", check=False)
    assert done.returncode == 1 and "x1 changed again" in done.stderr
    assert (bridge.root / "x1").exists() and (bridge.root / "x2").exists()
    done = bridge.cli("undo", "--key", "busy", "--dry-run", check=False)
    assert done.returncode == 1 and "remove  x2" in done.stdout and "x1 changed again" in done.stderr
    assert bridge.json("undo", "--key", "busy", "--only", "x2")["paths"] == ["x2"]
    assert bridge.json("undo", "--key", key["id"], "--force")["paths"] == ["x1"]


def test_an_undo_does_not_wait_for_a_machine_that_is_not_there(bridge):
    done = bridge.cli("undo", "--machine", "elsewhere", check=False)
    assert done.returncode == 1 and "not known" in done.stderr


def test_a_script_that_empties_a_folder_is_undone(bridge):
    need("bwrap")
    (bridge.root / "src").mkdir()
    file = bridge.root / "src" / "main.py"
    file.write_bytes(b"\xffkept\r\n")
    (bridge.root / "tidy.sh").write_text("rm -r src\n")
    said = bridge.call("local_shell", command="sh tidy.sh")
    assert not file.exists(), said
    assert "local_shell sh tidy.sh" in bridge.cli("undo").stdout
    assert file.read_bytes() == b"\xffkept\r\n"


def test_each_of_32_commands_at_once_is_undone_alone(bridge):
    need("bwrap")
    files = [bridge.root / f"many{number}" for number in range(32)]
    for file in files:
        file.write_text("old")
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(lambda file: bridge.call("local_shell", command=f"echo new > {file.name}"), files))
    calls = {each["title"].split()[-1]: each["call"] for each in reversed(bridge.json("undo", "--list"))}
    for done, file in enumerate(files, 1):
        assert not bridge.call("undo_change", id=calls[file.name]).failed
        assert [each.read_text() for each in files] == ["old"] * done + ["new\n"] * (32 - done)


def test_a_command_is_undone_though_the_daemon_was_killed_during_it(bridge):
    need("bwrap")
    file = bridge.root / "lost.txt"
    file.write_text("found")
    bridge.call("local_shell", command="echo 1 > lost.txt; sleep 600", background=True)
    wait_until(lambda: file.read_text() == "1\n")
    bridge.kill("machine")
    wait_until(lambda: "until Hawser started again" in bridge.cli("undo", "--list", "--json", check=False).stdout)
    assert "lost.txt changed while" in bridge.cli("undo", check=False).stderr
    bridge.cli("undo", "--force")
    assert file.read_text() == "found"
