"""An undo takes back its own changes and nothing else, all together or not at all."""

import errno
import os
import random
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from bus_schema.base import AGENT_GRANTS, OWNER, Caller
from bus_schema.files import ListChanges, PreviewUndo, UndoSelected
from services.machine.undo import history
from services.machine.undo.reversal.merging import without_change

OTHER = Caller("k_two", "two", AGENT_GRANTS)
LINES = "".join(f"line {number}\n" for number in range(6))
DATABASE_APP = """
import sqlite3, sys
db = sqlite3.connect("app.db", autocommit=True)
db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS rows (who)")
for line in sys.stdin:
    print(*(row[0] for row in db.execute(line)), flush=True)
"""


async def undo(project, kind=UndoSelected, **options):
    return await project.send(kind(**options), OWNER)


@contextmanager
def database_app(project):
    """Yields a function that runs one statement in another process, and that process's id."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", DATABASE_APP], cwd=project.root, text=True, **pipes) as app:

        def execute(statement):
            print(statement, file=app.stdin, flush=True)
            return app.stdout.readline().split()

        execute("SELECT 1")
        yield execute, app.pid


@pytest.mark.parametrize("name", ["db.sqlite3", "data"])
@pytest.mark.parametrize("by_agent", [False, True])
async def test_l1_an_ignored_file_that_was_renamed_is_moved_back(project, name, by_agent):
    project.put(".gitignore", "*.sqlite3\ndata/\n")
    project.put("db.sqlite3", os.urandom(600_000))
    project.put("data/rows", os.urandom(600_000))
    await project.start(undo_max_mb=1)
    before, inode = project.snapshot(), (project.root / name).stat().st_ino
    await project.command(lambda: (project.root / name).rename(project.root / "old.bak"))
    after = project.snapshot()
    undone = await (project("undo_change") if by_agent else project.undo())
    assert project.snapshot() == before and (project.root / name).stat().st_ino == inode, undone
    await project.undo(undone.call)
    assert project.snapshot() == after


async def test_l4_a_command_that_changed_only_an_ignored_file_is_the_last_change(project):
    project.put(".gitignore", "*.db\n")
    ignored = project.put("notes.db", "1")
    await project.ok("write_file", path="good.txt", content="good")
    await project.command(lambda: ignored.write_text("2"))
    await project.undo()
    assert (ignored.read_text(), (project.root / "good.txt").read_text()) == ("1", "good")


async def test_l7_a_database_that_is_open_is_not_swapped(project):
    with database_app(project) as (execute, pid):

        def insert():
            with database_app(project) as (as_agent, _):
                as_agent("INSERT INTO rows VALUES ('agent')")

        await project.command(insert)
        for said in (await project.undo(), await project.undo(force=True), await project("undo_change")):
            assert said.outcome == "error" and "app.db" in said and f"(process {pid})" in said, said
        execute("INSERT INTO rows VALUES ('owner')")
    assert "changed again" in await project.undo(), "the rows have moved from the log into the database"
    with database_app(project) as (execute, _):
        assert execute("SELECT who FROM rows") == ["agent", "owner"]


async def test_an_open_file_is_refused_only_to_a_swap_and_only_while_it_is_written(project):
    log = project.put("app.log", "old\n")
    await project.ok("edit_file", path="app.log", old="old", new="new")
    await project.ok("move_path", src="app.log", dst="moved.log")
    with open(project.root / "moved.log", "a"):
        await project.ok("undo_change")
        assert f"(process {os.getpid()})" in await project("undo_change")
    with log.open():
        await project.ok("undo_change")
    assert log.read_text() == "old\n"


async def test_l11_a_label_names_changes_that_go_back_together_or_not_at_all(project):
    calls = [(await project.ok("write_file", path=f"f{number}", content="1")).call for number in range(10)]
    await project.ok("write_file", OTHER, path="other", content="1")
    project.put("f3", "the owner's")
    before = project.snapshot()
    assert len((await project.send(ListChanges("one"), OWNER)).reply.changes) == 10
    refused = await project.undo(key="one", since=0)
    assert "f3 changed again" in refused and all(call in refused for call in calls)
    assert project.snapshot() == before
    undone = await project.undo(key="one", since=0, keep=("f3",))
    assert set(project.snapshot()) == {"f3", "other"} and all(call in undone for call in calls)
    await project.undo(undone.call)
    assert project.snapshot() == before
    assert len((await undo(project, PreviewUndo, key="one")).reply.calls) == 10


async def test_keeping_all_of_the_last_change_does_not_undo_the_one_before(project):
    for name in "ab":
        await project.ok("write_file", path=name, content="1")
    await project.undo(keep=("b",))
    assert set(project.snapshot()) == {"a", "b"}


async def test_a_label_does_not_pass_for_another_keys_id(project):
    await project.ok("write_file", path="a", content="1")
    await project.ok("write_file", Caller("k_two", "k_one", AGENT_GRANTS), path="b", content="1")
    await project.undo(key="k_one")
    assert set(project.snapshot()) == {"b"}


async def test_an_undo_that_fails_midway_leaves_all_as_it_was(project, monkeypatch):
    files = [project.put(name, "1") for name in "abc"]
    call = await project.command(lambda: [project.put("new"), *(file.write_text("2") for file in files)])
    after, apply = project.snapshot(), history.apply

    def fail_at_c(step, *rest):
        if step.path == str(files[2]):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        apply(step, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(history, "apply", fail_at_c)
        assert "all is as it was" in await project.undo()
    assert project.snapshot() == after
    assert [each.call for each in (await project.send(ListChanges(), OWNER)).reply.changes] == [call]
    await project.undo()
    assert {content for _, content in project.snapshot().values()} == {b"1"}


async def test_a_save_that_lands_during_an_undo_is_kept(project, monkeypatch):
    files = [project.put(name, "1") for name in "ab"]
    await project.command(lambda: [file.write_text("2") for file in files])
    monkeypatch.setattr(project.machine.history, "before_write", lambda path: files[1].write_text("mine"))
    assert "all is as it was" in await project.undo()
    assert [file.read_text() for file in files] == ["2", "mine"]


async def test_a_write_through_one_hard_link_is_undone_under_both_names(project):
    file, other = project.put("a", "1"), project.root / "b"
    await project.command(lambda: other.hardlink_to(file))
    await project.command(lambda: other.write_text("2"), wrote=["b"])
    await project.undo()
    assert (file.read_text(), other.read_text()) == ("1", "1")


@pytest.mark.parametrize(
    ("codec", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\n")]
)
async def test_later_work_on_other_lines_is_kept(project, codec, end):
    def saved(text):
        return f"caf\xe9\n{text}".replace("\n", end).encode(codec)

    file = project.put("f", saved(LINES), 0o755)
    await project.ok("edit_file", path="f", old="line 2", new="agent")
    later = saved(LINES.replace("line 2", "agent").replace("line 3", "mine") + "more\n")
    file.write_bytes(later)
    undone = await project.ok("undo_change")
    assert project.snapshot() == {"f": ("0o100755", saved(LINES.replace("line 3", "mine") + "more\n"))}
    assert "Later work is kept in: f" in undone
    await project.undo(undone.call)
    assert file.read_bytes() == later


@pytest.mark.parametrize(
    ("before", "after", "now"),
    [
        (b"a\nb\n", b"a\nB\n", b"a\nB!\n"),
        (b"\0a\nb\nc\n", b"\0A\nb\nc\n", b"\0A\nb\nC\n"),
        (b"a", b"a\nb\n", b"a\nb\nmine\n"),
    ],
)
def test_what_cannot_be_told_apart_is_not_merged(before, after, now):
    assert without_change(before, after, now) is None


def test_any_two_changes_to_different_lines_come_apart():
    for seed in range(300):
        chance = random.Random(seed)
        lines = [b"%d\n" % number for number in range(12)]
        agents = {
            at: chance.choice([b"agent %d\n" % at, b"x%d\ny%d\n" % (at, at)]) for at in chance.sample(range(12), 3)
        }
        owners = {at: b"owner %d\n" % at for at in chance.sample(range(12), 3) if at not in agents}
        owners = {at: line for at, line in owners.items() if not {at - 1, at + 1} <= agents.keys()}
        before, after, now, wanted = (
            b"".join(edits.get(at, line) for at, line in enumerate(lines))
            for edits in ({}, agents, agents | owners, owners)
        )
        assert without_change(before, after, now) == wanted, seed


async def test_an_edit_is_followed_through_a_later_rename(project):
    project.put("src/a", "1")
    before = project.snapshot()
    edit = await project.ok("write_file", path="src/a", content="2")
    await project.ok("move_path", src="src", dst="lib")
    await project.undo(edit.call)
    assert (project.root / "lib/a").read_text() == "1"
    await project.undo()
    assert project.snapshot() == before


async def test_a_file_made_in_a_renamed_folder_is_found_after_the_rename_was_undone(project):
    project.put("src/a", "1")
    before = project.snapshot()
    move = await project.ok("move_path", src="src", dst="lib")
    await project.ok("write_file", path="lib/b", content="2")
    await project.undo(move.call)
    await project.undo()
    assert project.snapshot() == before


@pytest.mark.parametrize(("tool", "args"), [("move_path", {"src": "a", "dst": "b"}), ("delete_file", {"path": "a"})])
async def test_a_later_change_is_never_passed_over_in_silence(project, tool, args):
    made = await project.ok("write_file", path="a", content="1")
    later = await project.ok(tool, **args)
    said = await project.undo(made.call)
    assert said.outcome == "refused" and later.call in said
    await project.undo()
    (project.root / "a").unlink()
    assert "Already as before: a" in await project.undo()


async def test_an_agent_is_not_told_of_another_keys_call(project):
    await project.ok("write_file", path="a", content="1")
    later = await project.ok("write_file", OTHER, path="a", content="2")
    said = await project("undo_change")
    assert "a changed again" in said and later.call not in said


async def test_a_name_that_is_in_use_again_is_taken_only_by_force_and_for_a_redo(project):
    project.put("db", "old")
    await project.ok("move_path", src="db", dst="db.bak")
    project.put("db/new", "fresh")
    after = project.snapshot()
    assert "db changed again" in await project.undo()
    forced = await project.undo(force=True)
    assert project.snapshot() == {"db": ("0o100644", b"old")}
    await project.undo(forced.call)
    assert project.snapshot() == after


async def test_not_even_force_removes_a_copy_that_cannot_be_kept(project, monkeypatch):
    await project.start(undo_max_mb=1)
    store = await project.machine.history.run(lambda: project.machine.history.store)
    monkeypatch.setattr(store.held, "hold", lambda path, state: state)  # The home is on another disk.
    await project.command(lambda: [project.put("small"), project.put("download", os.urandom(600_000))])
    after = project.snapshot()
    assert "only copy of download" in (await undo(project, PreviewUndo)).reply.problems[0]
    assert "only copy of download" in await project.undo(force=True)
    assert project.snapshot() == after


async def test_appends_to_a_large_file_go_back_in_place_or_from_under_later_lines(project):
    start = "line\n" * 300_000
    log = project.put("log", start)
    for text in ("one\n", "two\n"):
        await project.ok("write_file", path="log", content=text, append=True)
    inode = log.stat().st_ino
    undone = await project.undo(key="one")
    assert (log.read_text() == start, log.stat().st_ino) == (True, inode), undone
    await project.undo(undone.call)
    with log.open("a") as file:
        file.write("mine\n")
    await project.undo()
    assert log.read_text().removeprefix(start) == "one\nmine\n"


async def test_one_file_of_a_change_goes_back_and_the_rest_later(project):
    files = [project.put(name, "1") for name in ("src/a", "src/b", "c")]
    before = project.snapshot()
    call = await project.command(lambda: [shutil.rmtree(project.root / "src"), files[2].write_text("2")])
    assert (await undo(project, calls=(call,), only=("mien",))).outcome == "not_found"
    await undo(project, calls=(call,), only=("src/a",))
    assert {name: content for name, (_, content) in project.snapshot().items()} == {
        "src": None,
        "src/a": b"1",
        "c": b"2",
    }
    assert (await project.undo()).reply.calls == [call]
    assert project.snapshot() == before


async def test_one_file_is_chosen_by_either_name(project):
    project.put("src/a", "1")
    project.put("src/b", "1")
    await project.ok("write_file", path="src/a", content="2")
    await project.ok("move_path", src="src", dst="lib")
    await undo(project, key="one", only=("lib/a",))
    assert {name: content for name, (_, content) in project.snapshot().items() if content} == {
        "src/a": b"1",
        "lib/b": b"1",
    }


async def test_a_list_of_calls_goes_back_newest_first_whatever_its_order(project):
    calls = [(await project.ok("write_file", path=path, content=text)).call for path, text in ("a1", "b1", "a2")]
    assert (await undo(project, calls=(calls[0], "mistyped"))).outcome == "not_found"
    await undo(project, calls=(calls[0], calls[2]))
    assert set(project.snapshot()) == {"b"}


async def test_a_dry_run_says_all_and_changes_nothing(project):
    merged, clashing = project.put("merged", LINES), project.put("clashing", "1")
    project.put("old", "1")
    await project.ok("edit_file", path="merged", old="line 0", new="agent")
    await project.ok("write_file", path="clashing", content="2")
    await project.ok("write_file", path="made", content="2")
    await project.ok("move_path", src="old", dst="new")
    merged.write_text(merged.read_text() + "mine\n")
    clashing.write_text("3")
    before = project.snapshot()
    said = await undo(project, PreviewUndo, key="one")
    assert all(line in said for line in ("move    new to old", "remove  made", "restore clashing", "merge   merged"))
    assert ["clashing changed again" in each for each in said.reply.problems] == [True]
    assert not (await undo(project, PreviewUndo, key="one", force=True)).reply.problems
    assert project.snapshot() == before
    assert not any(each.undone for each in (await project.send(ListChanges(), OWNER)).reply.changes)


async def test_an_agent_undoes_nothing_of_a_call_that_reached_beyond_its_rights(project):
    files = [project.put(name, "1") for name in ("a", "x.vault")]
    before = project.snapshot()
    call = await project.command(lambda: [file.unlink() for file in files])
    await project.start(sensitive=["*.vault"])
    assert f"hawser undo {call}" in await project("undo_change") and not project.snapshot()
    await project.undo(call)
    assert project.snapshot() == before
