"""A path means to the file tools what it means to the same key's commands."""

import base64
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from services.machine.tools.shell.output import Stream
from tests.support.bridge import Bridge

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    bridge = Bridge(tmp_path_factory.mktemp("view"))
    (bridge.root / "src").mkdir()
    (bridge.root / "src/a.py").write_text("one\n")
    for line in ("init -q", "add -A", "-c user.name=o -c user.email=o@o.test commit -qm 1", "worktree add -q .trees/b"):
        subprocess.run(["git", *line.split()], cwd=bridge.root, env=bridge.env, check=True)
    yield bridge.start()
    bridge.stop()


@pytest.fixture
def call(bridge):
    key = bridge.key()["key"]
    return lambda tool, **arguments: bridge.call(tool, key, **arguments)


def test_g18_file_tools_see_the_keys_own_tmp(bridge, call):
    assert "Created /tmp/new/t.txt" in call("write_file", path="/tmp/new/t.txt", content="one\n")
    assert not call("edit_file", path="/var/tmp/new/t.txt", old="one", new="two").failed
    made = f"echo {base64.b64encode(PNG).decode()} | base64 -d > /tmp/s.png; ln -s /tmp/new /tmp/link"
    assert "two" in call("local_shell", command=f"{made}; cat /tmp/new/t.txt")
    assert base64.b64decode(call("read_file", path="/tmp/s.png").raw["content"][0]["data"]) == PNG
    assert call("read_file", path="/tmp/link/t.txt") == "two\n"
    assert "path: /tmp/s.png" in call("file_info", path="/tmp/s.png")
    assert "/tmp/s.png (28 B)" in call("list_files", path="/tmp")
    assert call("search_files", pattern="two", path="/tmp") == "/tmp/new/t.txt:1:two"
    assert not call("delete_file", path="/tmp/link").failed
    assert "Undo id" not in call("delete_file", path="/tmp/new/t.txt")
    assert call("undo_change").failed
    assert not call("move_path", src="/tmp/s.png", dst="s.png").failed
    assert (bridge.root / "s.png").read_bytes() == PNG
    assert call("delete_file", path="/tmp", recursive=True).failed


def test_g18_a_file_that_was_moved_to_tmp_and_deleted_there_comes_back(bridge, call):
    (notes := bridge.root / "notes.txt").write_text("the owner's")
    assert not call("move_path", src="notes.txt", dst="/tmp/notes.txt").failed
    assert not call("delete_file", path="/tmp/notes.txt").failed
    assert not call("undo_change").failed
    assert notes.read_text() == "the owner's"


def test_g18_opens_neither_the_machines_tmp_nor_another_keys(bridge, call):
    bridge.call("write_file", path="/tmp/theirs", content="private")
    (theirs,) = bridge.home.glob("shell/private/*/tmp/theirs")
    call("local_shell", command=f"ln -s {theirs} /tmp/a; ln -s ../../{theirs.parts[-3]}/tmp/theirs /tmp/b")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder, "f").write_text("private")
        call("local_shell", command=f"ln -s {folder}/f /tmp/c")
        for path in ("/tmp/theirs", theirs, "/tmp/a", "/tmp/b", "/tmp/c", f"{folder}/f", "/tmp/../given/gitconfig"):
            assert call("read_file", path=str(path)).failed, path
        call("write_file", path=f"{folder}/f", content="changed")
        assert Path(folder, "f").read_text() == "private"
    assert "outside the roots" in call("write_file", path=str(bridge.base / "beside"), content="")


def test_g19_a_relative_path_never_lands_in_another_checkout(bridge, call):
    main, other = bridge.root / "src/a.py", bridge.root / ".trees/b/src/a.py"
    call("local_shell", command="cd .trees/b/src")
    said = call("edit_file", path="src/a.py", old="one", new="two")
    assert said.failed and str(main) in said and str(other) in said
    assert call("read_file", path="src/a.py").failed and call("search_files", pattern="one").failed
    assert call("list_files", path=str(main.parent)).startswith(str(main))
    assert not call("edit_file", path=".trees/b/src/a.py", old="one", new="two").failed
    assert (main.read_text(), other.read_text()) == ("one\n", "two\n")
    assert bridge.call("read_file", path="src/a.py") == "one\n"
    for folder in (main.parent, "/tmp"):
        call("local_shell", command=f"cd {folder}")
        assert call("read_file", path="src/a.py") == "one\n"
    call("local_shell", command="git init -q /tmp/clone && cd /tmp/clone")
    assert " /tmp/clone/src/a.py" in call("read_file", path="src/a.py")


def test_l13_commands_work_again_once_the_root_is_back(bridge, call):
    away = bridge.base / "away"
    call("local_shell", command="true")
    os.rename(bridge.root, away)
    try:
        assert call("local_shell", command="ls").failed
        assert "is missing" in call("write_file", path="f", content="")
    finally:
        os.rename(away, bridge.root)
    assert "one" in call("local_shell", command="touch back && cat src/a.py")
    assert (bridge.root / "back").exists()


@pytest.mark.parametrize("letter", ["é", "€", "😀"])
@pytest.mark.parametrize("count", range(4))
def test_g20_output_is_cut_between_characters(letter, count):
    stream = Stream()
    stream.add(("a" * count + letter * 6000 + "a" * count).encode())
    head, _, tail = stream.excerpt().split("\n")
    assert set(head + tail) <= {"a", letter} and head.endswith(letter) and tail.startswith(letter)
