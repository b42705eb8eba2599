"""Busy files, a full store and a full disk cost neither a last copy nor the owner's work."""

import itertools
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from bus_schema.calls import ToolCall
from services.lib.config.home import home_dir
from services.machine.fs.states import CHUNK
from services.machine.undo import held, history, moves, store
from services.machine.undo.checkpoints import copies, tracker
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


@pytest.fixture
def low_disk(project, monkeypatch):
    usage = shutil.disk_usage(project.root)._replace(total=1 << 40, free=500 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    monkeypatch.setattr(held, "SWEEP_SEC", 0)


@pytest.mark.parametrize("how", ["command", "overwrite"])
async def test_a_large_file_stays_undoable_on_a_low_disk(project, low_disk, how):
    await project.start(undo_max_mb=1)
    file = project.put("huge.bin", data := os.urandom(LARGE))
    if how == "command":
        await project.command(file.unlink)
    else:
        assert "Undo id" in await project.ok("write_file", path="huge.bin", content="small")
    said = await project.undo()
    assert file.exists() and file.read_bytes() == data, said


@pytest.mark.parametrize("path", ["data", "data/huge.bin"])
async def test_a_large_deletion_on_a_low_disk_asks_and_then_frees_its_room(project, low_disk, monkeypatch, path):
    monkeypatch.setattr(moves, "MAX_COPIED", 0)
    await project.start(undo_max_mb=1)
    file = project.put("data/huge.bin", os.urandom(LARGE))
    asked = await project("delete_file", path=path, recursive=True)
    assert asked.outcome == "asks" and file.exists()
    assert "Undo id" not in await project.approve(asked)
    assert not file.exists() and not list(home_dir().glob(f"{held.FOLDER}/*"))


WRITER = """
import sqlite3, sys, time
db = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=30)
db.executescript('''
    PRAGMA synchronous = OFF; PRAGMA cache_size = 5; CREATE TABLE rows (n, data);
    WITH RECURSIVE c(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM c WHERE i < 2000)
    INSERT INTO rows SELECT 0, randomblob(3000) FROM c;
''')
if sys.argv[2] == "open":
    db.executescript("BEGIN; UPDATE rows SET n = 1")
print(flush=True)
while sys.argv[2] == "busy":
    db.execute("UPDATE rows SET n = n + 1 WHERE rowid % 50 = 0")
    time.sleep(0.002)
sys.stdin.read()
"""


@contextmanager
def database_writer(path, how):
    path.parent.mkdir(exist_ok=True)
    command = [sys.executable, "-c", WRITER, path, how]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            yield writer
        finally:
            writer.kill()


def versions_in(path):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return db.execute("SELECT count(DISTINCT n) FROM rows WHERE rowid % 50 = 0").fetchone()[0]


async def test_a_database_that_commits_without_pause_comes_back_whole(project, monkeypatch):
    monkeypatch.setattr(copies, "LOCK_WAIT_SEC", 30)
    path = project.root / "data/app.db"
    with database_writer(path, "busy") as writer:
        call = await project.command(lambda: [writer.kill(), writer.wait(), shutil.rmtree(path.parent)])
    said = await project.undo(call)
    assert path.exists() and versions_in(path) == 1, said


async def test_a_database_is_not_kept_in_a_transaction_but_is_with_the_journal_of_a_crash(project, monkeypatch):
    monkeypatch.setattr(copies, "LOCK_WAIT_SEC", 0)
    path = project.root / "data/app.db"
    with database_writer(path, "open"):
        half_done = path.read_bytes()
        call = await project.command(path.unlink)
        assert "was not kept" in await project.undo(call) and not path.exists()
        path.write_bytes(half_done)
    await project.undo(await project.command(lambda: shutil.rmtree(path.parent)))
    assert versions_in(path) == 1


@pytest.mark.parametrize("grows", [False, True])
async def test_a_file_that_changes_during_its_copy_comes_back_only_in_one_version(project, monkeypatch, grows):
    file = project.put("state.bin", bytes(2 * CHUNK))
    put_chunk, versions = store.Store.put_chunk, itertools.count(1)

    def write_meanwhile(self, chunk):
        with file.open("ab" if grows else "r+b") as program:
            program.write(b"row" if grows else bytes([next(versions)]) * 2 * CHUNK)
        return put_chunk(self, chunk)

    with monkeypatch.context() as patch:
        patch.setattr(store.Store, "put_chunk", write_meanwhile)
        call = await project.command(lambda: [patch.undo(), file.write_text("wiped")])
    said = await project.undo(call)
    if grows:
        assert file.read_bytes().replace(b"row", b"") == bytes(2 * CHUNK)
    else:
        assert "was not kept" in said and file.read_text() == "wiped"


async def test_measuring_rests_for_a_reading_command_until_somebody_waits_for_it(project, monkeypatch):
    monkeypatch.setattr(tracker, "PAUSE_SEC", 3600)
    project.put("main.py", "mine")
    machine, rests = project.machine, []
    clock = SimpleNamespace(time=time.time, monotonic=time.monotonic, sleep=lambda sec: rests.append(time.sleep(sec)))
    monkeypatch.setattr(history, "time", clock)
    call = project.new_call(ToolCall("local_shell", {"command": "ls"}))
    async with machine.checkpoints.around(call, machine.path_rules(call.caller), only_reads=True):
        measuring = machine.tasks.spawn(machine.checkpoints.follow_settings())
        await eventually(lambda: rests)
        assert not measuring.done()
        await project.ok("write_file", path="other.py", content="new")
