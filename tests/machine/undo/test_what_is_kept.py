"""Ignored files, `.git`, renames and large files: what a checkpoint keeps, and at what cost."""

import os
import random
import shutil
import sqlite3
import tomllib
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import pytest

from bus_schema.base import OWNER
from services.lib.config.home import home_dir
from services.machine import policy
from services.machine.fs.states import chunk_name
from services.machine.undo import held, moves
from services.machine.undo.checkpoints import scope, tree

LARGE = 1_500_000  # This is more than the whole store of `small_store`.


@pytest.fixture
async def small_store(project):
    await project.start(undo_max_mb=1)


async def steps_of(project, call):
    history = project.machine.history
    changes = await history.run(lambda: list(history.store.changes(call)))
    return await history.run(lambda: [*history.store.steps(each) for each in reversed(changes)])


async def why_not_undoable(project, line=""):
    return await project.machine.checkpoints.why_not_undoable(project.machine.path_rules(OWNER), line)


def warnings(project):
    return "\n".join(project.machine.toolbox.offer("").warnings)


def held_names():
    return [each.name for each in (home_dir() / held.FOLDER).glob("*") if not each.name.startswith("gone-")]


@pytest.mark.parametrize("notified", [True, False])
@pytest.mark.parametrize("name", ["db.sqlite3", "data", "node_modules", "huge.bin"])
async def test_l1_a_rename_is_known_for_one(project, monkeypatch, name, notified):
    monkeypatch.setattr(tree, "sees_all_changes", lambda root: notified)
    project.put(".gitignore", "db.sqlite3\ndata/\nnode_modules/\nhuge.bin\n")
    for each in ("db.sqlite3", "data/a/rows", "node_modules/p/index.js"):
        project.put(each, each)
    project.put("huge.bin", os.urandom(LARGE))
    await project.start(undo_max_mb=1)
    before, inode = project.snapshot(), (project.root / name).stat().st_ino
    call = await project.command(lambda: (project.root / name).rename(project.root / "old.bak"))
    after = project.snapshot()
    assert [(Path(each.source).name, Path(each.path).name) for each in await steps_of(project, call)] == [
        (name, "old.bak")
    ]
    undone = await project.ok("undo_change")
    assert project.snapshot() == before and (project.root / name).stat().st_ino == inode
    await project.undo(undone.call)
    assert project.snapshot() == after


async def test_a_file_that_no_link_can_keep_is_still_safe_from_renaming_and_deletion(
    project, small_store, home_on_another_disk
):
    file = project.put("huge.bin", data := os.urandom(LARGE))
    await project.command(lambda: [os.renames(file, project.root / "new/old.bin"), project.put("huge.bin", "new")])
    assert "old.bin" in warnings(project)
    await project.undo()
    assert file.read_bytes() == data and set(project.snapshot()) == {"huge.bin"}
    await project.command(file.unlink)
    await project.undo()
    assert file.read_bytes() == data


async def test_a_new_file_that_gets_an_old_inode_is_no_rename(project):
    old = project.put("old", "1")
    await project.command(lambda: None)
    os.utime(old)

    def replace():
        born = old.stat().st_ctime_ns
        while project.put("../clock").stat().st_ctime_ns == born:
            pass
        old.unlink()
        project.put("new", "1")

    assert not any(step.source for step in await steps_of(project, await project.command(replace)))


@pytest.mark.parametrize("seed", range(8))
async def test_the_steps_of_any_command_lead_from_before_to_after(project, seed):
    chance = random.Random(seed)

    def meddle():
        for _ in range(chance.randint(1, 8)):
            path, other = (project.root.joinpath(*chance.choices("abc", k=chance.randint(1, 3))) for _ in range(2))
            with suppress(OSError):
                match chance.randrange(6):
                    case 0 | 1:
                        project.put(path, str(chance.random()))
                    case 2:
                        shutil.rmtree(path) if path.is_dir() else path.unlink()
                    case _:
                        other.parent.mkdir(parents=True, exist_ok=True)
                        path.rename(other)

    def picture():
        return {f"{project.root}/{name}": data and chunk_name(data) for name, (_, data) in project.snapshot().items()}

    renames = 0
    for _ in range(60):
        now = picture()
        for step in await steps_of(project, await project.command(meddle)):
            if step.source:
                assert step.path not in now and (os.path.dirname(step.path) in {*now, str(project.root)})
                moved = [path for path in now if f"{path}/".startswith(f"{step.source}/")]
                now |= {step.path + path[len(step.source) :]: now.pop(path) for path in moved}
                renames += 1
                continue
            assert now.pop(step.path, 0) == (step.before.chunks and step.before.chunks[0] if step.before else 0)
            if step.after:
                now[step.path] = step.after.chunks and step.after.chunks[0]
        assert now == picture()
    assert renames


async def test_l2_l3_history_and_ignored_files_come_back(project):
    project.git("init")
    project.put(".gitignore", "*.db\n.env\nnotes/\n")
    project.put("photo", os.urandom(400_000))
    project.git("add", "-A")
    project.git("commit", "-m", "One")
    project.git("gc", "--quiet")
    project.git("commit", "--allow-empty", "-m", "Two")
    doomed = [project.put(name, name) for name in ("app.db", ".env", "notes/todo")]
    before = project.snapshot()
    await project.command(lambda: None)
    assert len(held_names()) == 1, "the pack costs no bytes"
    os.utime(*project.root.glob(".git/objects/pack/*.pack"), (1, 1))  # Git does so to an object that it meets again.
    await project.command(lambda: [shutil.rmtree(project.root / ".git"), *(file.unlink() for file in doomed)])
    said = await project.undo()
    assert project.snapshot() == before, said
    assert project.git("log", "--format=%s").split() == ["Two", "One"] and not project.git("fsck")


async def test_l4_a_command_that_changes_only_an_ignored_file_or_a_branch_is_the_last_change(project):
    project.git("init")
    project.put(".gitignore", "*.db\n")
    project.git("add", "-A")
    project.git("commit", "-m", "One")
    project.git("branch", "topic")
    database = project.put("app.db", "rows")
    await project.ok("write_file", path="good.txt", content="good")
    await project.command(lambda: database.write_text("wiped"))
    await project.command(lambda: project.git("branch", "-D", "topic"))
    os.utime(project.root / ".gitignore", (1, 1))
    assert not await steps_of(project, await project.command(lambda: project.git("status")))
    await project.undo()
    assert "topic" in project.git("branch")
    await project.undo()
    assert database.read_text() == "rows" and (project.root / "good.txt").exists()


async def test_only_what_is_made_again_is_left_out(project):
    project.put(".gitignore", "node_modules\ndist/\n*.db\nenv311/\n")
    kept = [project.put(name) for name in ("src/build/local.db", "src/build/a.py", "env311.db")]
    left_out = [project.put(name) for name in ("node_modules/p/a.db", "web/dist/a.js", "env311/lib/a.py")]
    project.put("env311/pyvenv.cfg")
    await project.command(lambda: [file.unlink() for file in kept + left_out])
    await project.undo()
    assert [file for file in kept + left_out if file.exists()] == kept


def test_a_folder_that_may_be_removed_unasked_is_one_that_a_build_makes():
    lists = tomllib.loads(Path(policy.__file__).with_name("programs.toml").read_text())["lists"]
    assert set(lists["rebuilt_folders"].split()) - {"*.egg-info"} <= scope.REBUILT | scope.CACHES


async def test_l12_a_large_file_is_named_and_safe_and_makes_no_other_command_ask(project):
    file = project.put("huge.bin", data := os.urandom(LARGE))
    await project.start(undo_max_mb=1)
    assert await why_not_undoable(project, "make > build.log") == ""
    assert "huge.bin" in warnings(project) and "huge.bin" in await why_not_undoable(project, "date > huge.bin")
    await project.command(file.unlink)
    await project.undo()
    assert "Undo id" in await project.ok("delete_file", path="huge.bin")
    await project.undo()
    assert "hard link" not in await project.ok("write_file", path="huge.bin", content="small")
    await project.undo()
    assert file.read_bytes() == data


async def test_a_link_that_was_written_through_is_not_passed_off_as_the_old_file(project, small_store, monkeypatch):
    monkeypatch.setattr(held.HeldFiles, "_clone", lambda *args: "")
    file = project.put("huge.bin", os.urandom(LARGE))
    os.utime(file, (1, 1))
    await project.command(lambda: file.write_bytes(bytes(LARGE)))
    assert "not kept" in await project.undo()


async def test_ignored_data_leave_room_for_the_project_and_new_sources_displace_large_copies(project, small_store):
    project.put(".gitignore", "data/\n")
    for number in range(30):
        project.put(f"data/{number}", os.urandom(20_000))
    project.put("video", os.urandom(400_000))
    assert await why_not_undoable(project) == "" and "video" not in warnings(project)
    source = project.put("main.py", data := os.urandom(100_000))
    before = project.snapshot()
    assert await why_not_undoable(project) == "" and "video" in warnings(project)
    await project.command(lambda: [source.write_text(""), shutil.rmtree(project.root / "data")])
    await project.undo()
    assert source.read_bytes() == data and project.snapshot() == before


async def test_the_store_lets_go_of_large_files(project, small_store, monkeypatch):
    mine, theirs = project.put("mine", os.urandom(LARGE)), project.put("theirs", os.urandom(LARGE))
    call = await project.command(theirs.unlink)
    mine.unlink()
    await project.command(lambda: None)
    assert len(held_names()) == 1, "what the owner deleted is freed at once"
    monkeypatch.setattr(held, "GRACE_SEC", -1)
    await project.start(undo_max_mb=1)
    await project.command(lambda: None)
    assert not held_names() and "not kept" in await project.undo(call)


async def test_a_large_folder_is_deleted_by_a_move_into_the_store(project, monkeypatch):
    monkeypatch.setattr(moves, "MAX_COPIED", 3)
    files = [project.put(f"tree/{number % 2}/{number}", str(number), 0o640) for number in range(6)]
    before, inode = project.snapshot(), files[0].stat().st_ino
    deleted = await project.ok("delete_file", path="tree", recursive=True)
    assert "the 8 entries" in deleted and not project.snapshot()
    history, steps = project.machine.history, await steps_of(project, deleted.call)

    def contents():
        return {step.path: b"".join(history.store.content(step.before)) for step in history.store.expand(steps)}

    assert (await history.run(contents))[str(files[5])] == b"5"
    undone = await project.ok("undo_change")
    assert project.snapshot() == before and files[0].stat().st_ino == inode and str(home_dir()) not in undone
    await project.ok("undo_change", id=undone.call)
    assert not project.snapshot()


@pytest.mark.parametrize("name", [".env", "KEY.PEM", "sub/.git/HEAD", "sub/.git", "x.vault", "hooks.cfg"])
async def test_one_refused_file_among_many_stops_a_move_or_deletion(project, name):
    project.git("init")
    await project.start(**{"sensitive": ["*.vault"]} if name == "x.vault" else {})
    project.git("config", "include.path", "../tree/hooks.cfg" if name == "hooks.cfg" else "../other.cfg")
    for number in range(40):
        project.put(f"tree/{os.path.dirname(name) if name.endswith('.git') else '.'}/{number}")
    project.put(f"tree/{name}", "TOKEN=hunter2hunter2")
    assert (await project("delete_file", path="tree", recursive=True)).outcome == "refused"
    assert (await project("move_path", src="tree", dst="moved")).outcome == "refused"


async def test_a_store_of_version_1_opens_whole(project):
    """Its checkpoint lacks ignored files, which must not pass for the work of the command that was running."""
    await project.stop()
    project.put(".gitignore", "*.db")
    edited, database = project.put("edited", "new"), project.put("app.db", "rows")
    lost = project.root / "lost"

    def state(data):
        return ["file", edited.stat().st_mode & 0o777, None, len(data), 0, [chunk_name(data)], b"", {}]

    for each in home_dir().glob("undo.db*"):
        each.unlink()
    with closing(sqlite3.connect(home_dir() / "undo.db")) as db, db:
        db.executescript("""
            PRAGMA user_version = 1;
            CREATE TABLE chunks (name BLOB UNIQUE, data BLOB);
            CREATE TABLE kept (path BLOB PRIMARY KEY, entry BLOB) WITHOUT ROWID;
            CREATE TABLE changes (seq INTEGER PRIMARY KEY AUTOINCREMENT,
                call, key, label, title, reverts, overlaps, unsure, began, time, paths, undone, steps);
        """)
        db.executemany("INSERT INTO chunks VALUES (?, ?)", [(chunk_name(data), data) for data in (b"old", b"found")])
        db.execute("INSERT INTO kept VALUES (?, ?)", (bytes(lost), msgspec.msgpack.encode([state(b"found"), 7])))
        steps = msgspec.msgpack.encode([[bytes(edited), state(b"old"), state(b"new"), b"", None]])
        row = "1, 'c1', 'k_one', 'one', 'edit_file edited', '', 0, 0, unixepoch(), unixepoch(), 1, 0, ?"
        db.execute(f"INSERT INTO changes VALUES ({row})", (steps,))
    (home_dir() / "undo.running").write_text('{"call":"c2","key":"k_one","label":"one","title":"rm lost"}\n')
    await project.start()
    for call in ("c2", "c1"):
        await project.undo(call)
    assert [file.read_text() for file in (lost, edited, database)] == ["found", "old", "rows"]
