"""Busy files, a full store and a full disk cost neither a last copy nor the owner's work."""

import os
import shutil
import sqlite3
import time

import pytest

from services.lib.config.home import home_dir
from services.machine.fs.states import CHUNK
from services.machine.undo import held, moves, store
from services.machine.undo.checkpoints import tracker
from tests.support.system import eventually

LARGE = 1_500_000  # This is more than a store of 1 MiB.


def fill_disk(patch):
    def refuse(*args):
        raise sqlite3.OperationalError("database or disk is full")

    patch.setattr(store.Store, "save_entries", refuse)


async def test_a_busy_database_pushes_no_agents_change_out_of_the_store(project):
    await project.start(undo_max_mb=1)
    source = project.put("main.py", "mine")
    call = await project.command(lambda: source.write_text("broken"))
    for _ in range(15):
        await project.command(lambda: project.put("app.db", os.urandom(150_000)), wrote=[])
    said = await project.undo(call)
    assert source.read_text() == "mine", said


@pytest.mark.parametrize("home", ["same", "other"])
async def test_a_large_file_that_a_server_wrote_to_after_its_deletion_can_be_had_back(
    project, monkeypatch, request, home
):
    monkeypatch.setattr(held.HeldFiles, "_clone", lambda *args: "")
    if home == "other":
        request.getfixturevalue("home_on_another_disk")
    await project.start(undo_max_mb=1)
    file = project.put("app.db", data := os.urandom(LARGE))
    with file.open("ab", buffering=0) as server:
        call = await project.command(lambda: [file.unlink(), server.write(b"row")])
    assert "--force" in await project.undo(call) and not file.exists()
    said = await project.undo(call, force=True)
    assert file.exists() and file.read_bytes() == data + b"row", said


async def test_a_save_while_the_disk_was_full_is_not_the_commands(project, monkeypatch):
    file = project.put("main.py", "first")
    with monkeypatch.context() as patch:
        call = await project.command(lambda: [file.write_text("agent"), fill_disk(patch)])
    file.write_text("owner")
    os.utime(file, (time.time(), time.time()))  # The disk's own clock lags by a tick.
    said = await project.undo(call)
    assert file.read_text() == "owner" and "--keep" in said


async def test_a_large_file_that_the_owner_deletes_on_a_full_disk_frees_its_room(project, monkeypatch):
    monkeypatch.setattr(held.HeldFiles, "_clone", lambda *args: "")
    monkeypatch.setattr(held, "SWEEP_SEC", 0)
    monkeypatch.setattr(tracker, "TIDY_SEC", 0.01)
    await project.start(undo_max_mb=1)
    file = project.put("huge.bin", os.urandom(LARGE))
    await project.command(lambda: None)
    (link,) = (home_dir() / held.FOLDER).iterdir()
    fill_disk(monkeypatch)
    full = shutil.disk_usage(project.root)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    file.unlink()
    project.machine.tasks.spawn(project.machine.checkpoints.keep_tidy())
    await eventually(lambda: not link.exists())


@pytest.mark.parametrize("tool", ["delete_file", "move_path"])
async def test_a_save_during_a_deletion_or_a_move_between_disks_is_kept(project, monkeypatch, tool):
    file = project.put("notes/todo", "first")
    monkeypatch.setattr(moves, "_is_one_disk", lambda *ends: False)
    project.machine.history.before_write = lambda path: path == str(file) and file.write_text("the owner's")
    args = {"path": "notes", "recursive": True} if tool == "delete_file" else {"src": "notes", "dst": "moved"}
    said = await project(tool, **args)
    assert "changed by something else" in said and file.read_text() == "the owner's"


async def test_only_the_end_of_a_growing_log_is_read_again(project, monkeypatch):
    log = project.put("dev.log", data := os.urandom(5 * CHUNK + 10))
    await project.command(lambda: None)
    read = []
    put_chunk = store.Store.put_chunk
    monkeypatch.setattr(store.Store, "put_chunk", lambda self, chunk: read.append(chunk) or put_chunk(self, chunk))
    with log.open("ab") as server:
        server.write(b"line")
    await project.command(lambda: None)
    assert read and sum(map(len, read)) < 3 * CHUNK
    call = await project.command(lambda: log.write_bytes(os.urandom(6 * CHUNK)))
    rewritten = log.read_bytes()
    await project.command(log.unlink)
    await project.undo()
    assert log.read_bytes() == rewritten
    await project.undo(call)
    assert log.read_bytes() == data + b"line"


async def test_the_last_command_can_be_undone_though_it_overfills_the_store(project):
    def rewrite():
        for name in ("a", "b", "c", "d", "data/e", "data/f"):
            project.put(name, os.urandom(100_000))

    await project.start(undo_max_mb=1)
    project.put(".gitignore", "data/")
    rewrite()
    before = project.snapshot()
    said = await project.undo(await project.command(rewrite))
    assert project.snapshot() == before, said
