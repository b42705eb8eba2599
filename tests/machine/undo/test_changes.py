"""Writes, moves and deletions, when they ask, and their undo."""

import errno
import os
import sqlite3
import time
from contextlib import closing

import pytest

from bus_schema.base import AGENT_GRANTS, Caller
from bus_schema.calls import ToolCall
from services.lib.config.home import home_dir
from services.lib.tools import Failed
from services.machine.tools.transfer.placing import place_file
from services.machine.undo import moves

OTHER = Caller("k_two", "two", AGENT_GRANTS)


@pytest.mark.parametrize("mode", [0o755, 0o600])
async def test_mode_owner_and_links_are_kept(project, mode):
    file = project.put("f", "1", mode)
    owner = (12345, 54321) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(file, *owner)
    (project.root / "link").symlink_to("f")
    await project.ok("edit_file", path="link", old="1", new="2")
    await project.ok("write_file", path="link", content="3")
    found = file.stat()
    assert (found.st_mode & 0o777, found.st_uid, found.st_gid, file.read_text()) == (mode, *owner, "3")
    assert (project.root / "link").is_symlink()


async def test_a_move_replaces_nothing_unless_told_to(project):
    project.put("a", "1")
    project.put("b", "2")
    project.put("folder/c")
    before = project.snapshot()
    assert "destination b exists" in await project("move_path", src="a", dst="b")
    assert "folder/a" in await project("move_path", src="a", dst="folder", overwrite=True)
    assert "into itself" in await project("move_path", src="folder", dst="folder/in")
    assert "same" in await project("move_path", src="a", dst="./a", overwrite=True)
    assert "recursive" in await project("delete_file", path="folder")
    assert "root" in await project("delete_file", path="folder/..", recursive=True)
    assert project.snapshot() == before
    await project.ok("move_path", src="a", dst="b", overwrite=True)
    after = project.snapshot()
    undone = await project.ok("undo_change")
    assert project.snapshot() == before
    await project.ok("undo_change", id=undone.call)
    assert project.snapshot() == after
    await project.ok("undo_change")
    assert project.snapshot() == before


async def test_a_move_between_disks(project, monkeypatch):
    monkeypatch.setattr(moves, "_is_one_disk", lambda source, real: False)
    project.put("a/b/run", "1", 0o755)
    before = project.snapshot()
    await project.ok("move_path", src="a", dst="new/a")
    assert project.snapshot(project.root / "new") == before
    await project.ok("undo_change")
    assert project.snapshot() == before


async def test_an_undo_never_overwrites_a_later_change_unasked(project):
    file = project.put("f", "1")
    await project.ok("write_file", path="f", content="2")
    file.write_text("3")
    for said in (await project("undo_change"), await project.undo()):
        assert "--force" in said and file.read_text() == "3"
    forced = await project.undo(force=True)
    assert file.read_text() == "1"
    await project.undo(forced.call)
    assert file.read_text() == "3"


async def test_an_undo_leaves_what_was_added_to_a_new_folder(project):
    await project.ok("write_file", path="new/a", content="1")
    project.put("new/b")
    assert "holds other files: new" in await project.undo()
    assert set(project.snapshot()) == {"new", "new/b"}


async def test_an_agent_undoes_only_its_own_and_the_owner_all_of_one_key(project):
    first = await project.ok("write_file", path="a", content="1")
    since = time.time()
    await project.ok("write_file", path="a", content="2")
    await project.ok("write_file", OTHER, path="b", content="1")
    await project.ok("move_path", src="a", dst="c")
    assert (await project("undo_change", OTHER, id=first.call)).outcome == "not_found"
    await project.start()
    assert len((await project.undo(key="k_one", since=since)).reply.calls) == 2
    assert {name: content for name, (_, content) in project.snapshot().items()} == {"a": b"1", "b": b"1"}
    await project.ok("undo_change")
    assert set(project.snapshot()) == {"b"}
    assert "already undone" in await project.undo(first.call)


async def test_an_agents_undo_stays_within_todays_rules(project):
    project.put("x.vault", "1")
    await project.ok("delete_file", path="x.vault")
    await project.start(sensitive=["*.vault"])
    assert (await project("undo_change")).outcome == "refused" and not project.snapshot()


@pytest.mark.parametrize("name", [".mcp.json", "app/.vscode/tasks.json", ".Claude/settings.json", ".envrc"])
async def test_a_file_that_other_tools_run_asks(project, name):
    project.put("draft", "x")
    assert (await project("move_path", src="draft", dst=name)).outcome == "asks"
    asked = await project("write_file", path=name, content="run this\n")
    assert "+run this" in asked.reply.preview and set(project.snapshot()) == {"draft"}
    assert (await project.approve(asked)).outcome == "ok"
    assert (await project("undo_change")).outcome == "asks"


async def test_an_approval_is_for_the_diff_that_was_shown(project):
    file = project.put("f", "1")
    asked = await project("write_file", OTHER, ("write",), path="f", content="2")
    file.write_text("newer")
    assert (await project.approve(asked)).outcome == "asks"
    assert (await project("delete_file", OTHER, ("delete",), path="f")).outcome == "asks"
    assert file.read_text() == "newer"


async def test_a_change_too_large_to_keep_asks_first(project, home_on_another_disk):
    await project.start(undo_max_mb=1)
    file = project.put("big", os.urandom(300_000))
    asked = await project("delete_file", path="big")
    assert "too large" in asked.reply.reason and file.exists()
    assert "Not all of it could be kept" in await project.approve(asked)


async def test_the_store_stays_bounded_and_keeps_the_newest(project):
    await project.start(undo_max_mb=1)
    contents = [os.urandom(50_000).hex() for _ in range(30)]
    calls = [(await project.ok("write_file", path="f", content=content)).call for content in contents]
    await project.stop()
    assert sum(path.stat().st_size for path in home_dir().glob("undo.db*")) < 1.1 * 2**20
    await project.start(undo_max_mb=1)
    for _ in range(3):
        await project.ok("undo_change")
    assert (project.root / "f").read_text() == contents[-4]
    assert (await project.undo(calls[1])).outcome == "not_found"


async def test_a_full_disk_changes_nothing_and_passes(project, monkeypatch):
    project.put("f", os.urandom(50_000).hex())
    before, history = project.snapshot(), project.machine.history
    await history.run(lambda: history.store._db.execute("PRAGMA max_page_count = 1").fetchall())
    assert "Free some disk" in await project("write_file", path="f", content="2")
    await history.run(lambda: history.store._db.execute("PRAGMA max_page_count = 100000").fetchall())

    def no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        assert "Free some disk" in await project("write_file", path="f", content="2")
    assert project.snapshot() == before and (await project.undo()).outcome == "not_found"
    await project.ok("write_file", path="f", content="2")


async def test_a_store_from_a_newer_version_is_left_alone(project):
    await project.stop()
    with closing(sqlite3.connect(home_dir() / "undo.db")) as db:
        db.execute("PRAGMA user_version = 99")
    await project.start()
    assert "newer Hawser" in await project("write_file", path="f", content="1")


async def test_a_transfer_is_saved_under_the_same_rules(project):
    file, source = project.put("f", "old", 0o640), project.put("../arrived", "new")
    call = project.new_call(ToolCall("write_local_file"))
    secret = project.put(".env", "A=made-up")
    for path, overwrite in [(".env", True), ("f", False)]:
        with pytest.raises(Failed):
            await place_file(project.machine, call, source, path, "", overwrite)
    assert secret.read_text() == "A=made-up"
    secret.unlink()
    await place_file(project.machine, call, source, "f", "", True)
    assert project.snapshot() == {"f": ("0o100640", b"new")} and not source.exists()
    await project.ok("undo_change")
    assert file.read_text() == "old"
