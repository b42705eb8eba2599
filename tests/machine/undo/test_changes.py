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
from services.machine.tools.files.transfer import land_file
from services.machine.undo import file_changes as changing

OTHER = Caller("k_two", "two", AGENT_GRANTS)


@pytest.mark.parametrize("mode", [0o755, 0o600])
async def test_mode_owner_and_links_are_kept(desk, mode):
    file = desk.put("f", "1", mode)
    owner = (12345, 54321) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(file, *owner)
    (desk.root / "link").symlink_to("f")
    await desk.ok("edit_file", path="link", old="1", new="2")
    await desk.ok("write_file", path="link", content="3")
    found = file.stat()
    assert (found.st_mode & 0o777, found.st_uid, found.st_gid, file.read_text()) == (mode, *owner, "3")
    assert (desk.root / "link").is_symlink()


async def test_a_move_replaces_nothing_unless_told_to(desk):
    desk.put("a", "1")
    desk.put("b", "2")
    desk.put("folder/c")
    before = desk.picture()
    assert "destination b exists" in await desk("move_path", src="a", dst="b")
    assert "folder/a" in await desk("move_path", src="a", dst="folder", overwrite=True)
    assert "into itself" in await desk("move_path", src="folder", dst="folder/in")
    assert "same" in await desk("move_path", src="a", dst="./a", overwrite=True)
    assert "recursive" in await desk("delete_file", path="folder")
    assert "root" in await desk("delete_file", path="folder/..", recursive=True)
    assert desk.picture() == before
    await desk.ok("move_path", src="a", dst="b", overwrite=True)
    after = desk.picture()
    undone = await desk.ok("undo_change")
    assert desk.picture() == before
    await desk.ok("undo_change", id=undone.call)
    assert desk.picture() == after
    await desk.ok("undo_change")
    assert desk.picture() == before


async def test_a_move_between_disks(desk, monkeypatch):
    monkeypatch.setattr(changing, "_is_one_disk", lambda source, real: False)
    desk.put("a/b/run", "1", 0o755)
    before = desk.picture()
    await desk.ok("move_path", src="a", dst="new/a")
    assert desk.picture(desk.root / "new") == before
    await desk.ok("undo_change")
    assert desk.picture() == before


async def test_an_undo_never_overwrites_a_later_change_unasked(desk):
    file = desk.put("f", "1")
    await desk.ok("write_file", path="f", content="2")
    file.write_text("3")
    for said in (await desk("undo_change"), await desk.undo()):
        assert "--force" in said and file.read_text() == "3"
    forced = await desk.undo(force=True)
    assert file.read_text() == "1"
    await desk.undo(forced.call)
    assert file.read_text() == "3"


async def test_an_undo_leaves_what_was_added_to_a_new_folder(desk):
    await desk.ok("write_file", path="new/a", content="1")
    desk.put("new/b")
    assert "holds other files: new" in await desk.undo()
    assert set(desk.picture()) == {"new", "new/b"}


async def test_an_agent_undoes_only_its_own_and_the_owner_all_of_one_key(desk):
    first = await desk.ok("write_file", path="a", content="1")
    since = time.time()
    await desk.ok("write_file", path="a", content="2")
    await desk.ok("write_file", OTHER, path="b", content="1")
    await desk.ok("move_path", src="a", dst="c")
    assert (await desk("undo_change", OTHER, id=first.call)).outcome == "not_found"
    await desk.start()
    assert len((await desk.undo(key="k_one", since=since)).reply.calls) == 2
    assert {name: content for name, (_, content) in desk.picture().items()} == {"a": b"1", "b": b"1"}
    await desk.ok("undo_change")
    assert set(desk.picture()) == {"b"}
    assert "already undone" in await desk.undo(first.call)


async def test_an_agents_undo_stays_within_todays_rules(desk):
    desk.put("x.vault", "1")
    await desk.ok("delete_file", path="x.vault")
    await desk.start(sensitive=["*.vault"])
    assert (await desk("undo_change")).outcome == "refused" and not desk.picture()


@pytest.mark.parametrize("name", [".mcp.json", "app/.vscode/tasks.json", ".Claude/settings.json", ".envrc"])
async def test_a_file_that_other_tools_run_asks(desk, name):
    desk.put("draft", "x")
    assert (await desk("move_path", src="draft", dst=name)).outcome == "asks"
    asked = await desk("write_file", path=name, content="run this\n")
    assert "+run this" in asked.reply.preview and set(desk.picture()) == {"draft"}
    assert (await desk.approve(asked)).outcome == "ok"
    assert (await desk("undo_change")).outcome == "asks"


async def test_an_approval_is_for_the_diff_that_was_shown(desk):
    file = desk.put("f", "1")
    asked = await desk("write_file", OTHER, ("write",), path="f", content="2")
    file.write_text("newer")
    assert (await desk.approve(asked)).outcome == "asks"
    assert (await desk("delete_file", OTHER, ("delete",), path="f")).outcome == "asks"
    assert file.read_text() == "newer"


async def test_a_change_too_large_to_keep_asks_first(desk):
    await desk.start(undo_max_mb=1)
    file = desk.put("big", os.urandom(300_000))
    asked = await desk("delete_file", path="big")
    assert "too large" in asked.reply.reason and file.exists()
    assert "Not all of it could be kept" in await desk.approve(asked)


async def test_the_store_stays_bounded_and_keeps_the_newest(desk):
    await desk.start(undo_max_mb=1)
    contents = [os.urandom(50_000).hex() for _ in range(30)]
    calls = [(await desk.ok("write_file", path="f", content=content)).call for content in contents]
    await desk.stop()
    assert sum(path.stat().st_size for path in home_dir().glob("undo.db*")) < 1.1 * 2**20
    await desk.start(undo_max_mb=1)
    for _ in range(3):
        await desk.ok("undo_change")
    assert (desk.root / "f").read_text() == contents[-4]
    assert (await desk.undo(calls[1])).outcome == "not_found"


async def test_a_full_disk_changes_nothing_and_passes(desk, monkeypatch):
    desk.put("f", os.urandom(50_000).hex())
    before, history = desk.picture(), desk.machine.history
    await history.run(lambda: history.store._db.execute("PRAGMA max_page_count = 1").fetchall())
    assert "Free some disk" in await desk("write_file", path="f", content="2")
    await history.run(lambda: history.store._db.execute("PRAGMA max_page_count = 100000").fetchall())

    def no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        assert "Free some disk" in await desk("write_file", path="f", content="2")
    assert desk.picture() == before and (await desk.undo()).outcome == "not_found"
    await desk.ok("write_file", path="f", content="2")


async def test_a_store_from_a_newer_version_is_left_alone(desk):
    await desk.stop()
    with closing(sqlite3.connect(home_dir() / "undo.db")) as db:
        db.execute("PRAGMA user_version = 99")
    await desk.start()
    assert "newer Hawser" in await desk("write_file", path="f", content="1")


async def test_a_transfer_lands_under_the_same_rules(desk):
    file, source = desk.put("f", "old", 0o640), desk.put("../arrived", "new")
    call = desk.new_call(ToolCall("write_local_file"))
    for path, overwrite in [(".env", True), ("f", False)]:
        with pytest.raises(Failed):
            await land_file(desk.machine, call, source, path, "", overwrite)
    await land_file(desk.machine, call, source, "f", "", True)
    assert desk.picture() == {"f": ("0o100640", b"new")} and not source.exists()
    await desk.ok("undo_change")
    assert file.read_text() == "old"
