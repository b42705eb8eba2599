"""Large files and folders, and what a file has beside its content."""

import asyncio
import difflib
import os
import random
import shutil
import struct
from types import SimpleNamespace

import pytest

from services.machine.fs import editing
from services.machine.undo import file_changes, history, store
from tests.support.system import wait_until

ACL = "system.posix_acl_access"


def acl(*entries):
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def attributes(path):
    return {name: os.getxattr(path, name) for name in os.listxattr(path)}, path.stat().st_mode


async def test_attributes_and_access_lists_survive_writes_and_come_back_with_a_file(project):
    file, plain = project.put("a", "one"), project.put("b", "one", 0o640)
    shared = acl((1, 6, -1), (2, 6, 4321), (4, 4, -1), (16, 6, -1), (32, 0, -1))
    os.setxattr(file, "user.origin", b"\xff")
    os.setxattr(file, ACL, shared)
    os.setxattr(project.root, "system.posix_acl_default", shared)
    before = attributes(file), attributes(plain)
    for name in "ab":
        await project.ok("write_file", path=name, content="two")
        await project.ok("edit_file", path=name, old="two", new="three")
        await project.ok("delete_file", path=name)
        await project.ok("undo_change")
    await project.command(file.unlink)
    await project.undo()
    assert file.read_text() == "three" and (attributes(file), attributes(plain)) == before


async def test_a_large_log_is_appended_to_where_it_lies(project):
    log = project.put("log", b"caf\xe9\r\n" * 200_000)
    before, inode = log.read_bytes(), log.stat().st_ino
    added = await project.ok("write_file", path="log", content="thé\n", append=True)
    assert (log.read_bytes(), log.stat().st_ino) == (before + b"th\xe9\r\n", inode)
    undone = await project.undo()
    assert log.read_bytes() == before
    await project.undo(undone.call)
    with log.open("ab") as file:
        file.write(b"another writer")
    assert "Later work is kept" in await project.undo(added.call)
    assert log.read_bytes() == before + b"another writer"


async def test_an_append_never_reaches_another_name_of_the_file(project):
    log, outside = project.put("log", b"x" * (file_changes.MAX_APPENDED_WHOLE + 1)), project.base / "outside"
    os.link(log, outside)
    await project.ok("write_file", path="log", content="more", append=True)
    assert log.read_bytes() == outside.read_bytes() + b"more"


async def test_a_write_overtakes_a_deletion_unless_it_lies_inside(project, monkeypatch):
    monkeypatch.setattr(history, "YIELD_SEC", 0)
    project.put("tree/a")
    turns = project.machine.history
    await turns.run(lambda: None)
    # The first holds the thread until the other three wait.
    calls = [turns.run(lambda: wait_until(lambda: len(turns._small) == 2))]
    calls += [project.ok("delete_file", path="tree", recursive=True)]
    calls += [project.ok("write_file", path=path, content="1") for path in ("tree/inside", "beside")]
    await asyncio.gather(*calls)
    titles = await turns.run(lambda: [change.title for change in turns.store.changes()])
    assert titles[::-1] == ["write_file beside", "delete_file tree", "write_file tree/inside"]
    assert set(project.snapshot()) == {"beside", "tree", "tree/inside"}


async def test_the_store_leaves_room_on_its_disk_and_gives_back_what_it_took(project, monkeypatch):
    big = project.put("big", os.urandom(5_000_000))

    def held():
        return sum(path.stat().st_size for path in project.machine.home.glob("undo.db*"))

    room = store.SPARE_BYTES + 6_000_000
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=room - held(), total=1 << 40))
    assert "MiB of its disk free" in await project("delete_file", path="big")
    assert big.exists() and held() < 500_000
    room += 10_000_000
    await project.ok("delete_file", path="big")


def test_the_diff_of_a_huge_line_shows_the_change():
    line = "x" * 3_000_000
    shown = editing.diff(f"a\n{line}old{line}", f"a\n{line}new{line}", "f")
    assert "@@ -2,1 +2,1 @@\n-…x" in shown and "xoldx" in shown and "xnewx" in shown


@pytest.mark.parametrize("seed", range(3))
def test_the_diff_of_one_change_is_the_usual_one(seed):
    chance = random.Random(seed)
    for _ in range(100):
        old = [f"line {number}\n" for number in range(chance.randrange(200))]
        at, new = chance.randint(0, len(old)), old[:]
        new[at : at + chance.randrange(3)] = [f"line {at} again\n"] * chance.randint(1, 2)
        usual = [line.rstrip("\n") for line in difflib.unified_diff(old, new)][2:]
        ours = editing.diff("".join(old), "".join(new), "f").split("\n")[2:]
        assert [ours[0].replace(",1 ", " "), *ours[1:]] == usual
