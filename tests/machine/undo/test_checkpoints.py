"""What a command changed comes back, whether changes are found by notifications or by a walk."""

import asyncio
import os
import random
import shutil
import threading

import pytest

from bus_schema.base import AGENT_GRANTS, OWNER, Caller
from services.machine.fs import ignores
from services.machine.undo import history
from services.machine.undo.checkpoints import tree
from services.machine.undo.checkpoints.copies import whole_copy


@pytest.fixture(autouse=True, params=["notified", "walked"])
async def detection(request, monkeypatch, project):
    if request.param == "walked":
        monkeypatch.setattr(tree, "sees_all_changes", lambda root: False)
        await project.start()


async def why_not_undoable(project):
    return await project.machine.checkpoints.why_not_undoable(project.machine.path_rules(OWNER))


async def test_all_that_a_command_did_is_undone_and_redone(project):
    root = project.root
    project.put("src/deep/a.py", b"\xff\x00a")
    project.put("src/run.sh", "#!/bin/sh", 0o755)
    project.put(os.fsdecode(b"src/caf\xe9"), os.urandom(2_500_000))
    project.put("notes", "mine", 0o600)
    project.put("plain", "file")
    (root / "src/empty").mkdir(0o750)
    (root / "link").symlink_to("notes")
    before = project.snapshot()

    def wreck():
        shutil.rmtree(root / "src")
        (root / "src").symlink_to(project.base)
        (root / "notes").write_text("")
        (root / "notes").chmod(0o644)
        (root / "link").unlink()
        (root / "plain").unlink()
        project.put("plain/now/a/folder", "x")

    await project.command(wreck)
    after = project.snapshot()
    undone = await project.undo()
    assert project.snapshot() == before, undone
    await project.undo(undone.call)
    assert project.snapshot() == after


@pytest.mark.parametrize("seed", range(6))
async def test_any_run_of_commands_and_tools_unwinds_step_by_step(project, seed):
    chance, pictures = random.Random(seed), []

    def some_path():
        return "/".join(chance.choices("abc", k=chance.randint(1, 3)))

    def meddle():
        for _ in range(6):
            path, other = project.root / some_path(), project.root / some_path()
            deeds = [
                lambda path, other: project.put(path, str(chance.random())),
                lambda path, other: project.put(path, "same"),
                lambda path, other: path.rename(other),
                lambda path, other: shutil.rmtree(path),
                lambda path, other: path.unlink(),
                lambda path, other: path.symlink_to("nowhere/at/all"),
                lambda path, other: path.chmod(chance.choice([0o700, 0o755])),
            ]
            try:
                chance.choice(deeds)(path, other)
            except OSError:
                continue

    for _ in range(30):
        before = project.snapshot()
        match chance.randrange(5):
            case 0:
                await project("write_file", path=some_path(), content=str(chance.random()))
            case 1:
                await project("move_path", src=some_path(), dst=some_path(), overwrite=True)
            case 2:
                await project("delete_file", path=some_path(), recursive=True)
            case _:
                await project.command(meddle)
        if project.snapshot() != before:
            pictures.append(before)
    assert len(pictures) > 5
    for before in reversed(pictures):
        said = await project.undo()
        assert project.snapshot() == before, said
    assert (await project.undo()).outcome == "not_found"


async def test_permissions_that_a_command_took_away_come_back(project):
    file = project.put("src/a", "1")
    before = project.snapshot()

    def lock_up():
        project.put("src/new/b").parent.chmod(0o555)
        file.chmod(0)
        file.parent.chmod(0o555)

    await project.command(lock_up)
    said = await project.undo()
    assert project.snapshot() == before, said


async def test_an_edit_comes_back_after_tests_and_a_commit(project):
    file = project.put("app.py", "x = 1\r\n")
    project.git("init")
    await project.ok("edit_file", path="app.py", old="1", new="2")
    await project.command(
        lambda: [project.put(name, "x") for name in ("__pycache__/app.pyc", ".pytest_cache/v/nodeids")]
    )
    await project.command(lambda: (project.git("add", "app.py"), project.git("commit", "-m", "Two")))
    git_data = project.snapshot(project.root / ".git")
    assert "edit_file" in await project.undo()
    assert file.read_bytes() == b"x = 1\r\n"
    assert project.snapshot(project.root / ".git") == git_data


async def test_the_owners_own_edits_are_not_attributed_to_a_command(project):
    file = project.put("a", "1")
    await project.command(lambda: None)
    file.write_text("2")
    project.put("b", "mine")
    await project.command(file.unlink)
    await project.undo()
    assert {name: content for name, (_, content) in project.snapshot().items()} == {"a": b"2", "b": b"mine"}


async def test_what_may_be_the_owners_edit_where_the_system_cannot_say_is_never_discarded_unasked(project):
    mine, built, gone = project.put("mine", "1"), project.put("built", "1"), project.put("gone", "1")
    await project.command(lambda: [gone.unlink(), built.write_text("")], wrote=None)
    assert (await project.undo()).outcome == "ok", "nothing is lost by putting these back"
    await project.command(lambda: [gone.unlink(), *(project.put(each, "2") for each in (built, mine, "new"))], None)
    after = project.snapshot()
    assert (asked := await project("undo_change")).outcome == "asks"
    assert "built, mine, new" in asked.reply.preview
    assert "--keep PATH" in await project.undo()
    assert "no " in await project.undo(keep=("mien",))
    assert project.snapshot() == after
    await project.undo(keep=("mine", "new"))
    assert [each.read_text() for each in (gone, built, mine, project.root / "new")] == ["1", "1", "2", "2"]


async def test_a_write_overtakes_the_first_checkpoint_and_is_not_attributed_to_the_command(project, monkeypatch):
    monkeypatch.setattr(history, "YIELD_SEC", 0)
    files, copying, may_go_on = [project.put(f"f{number}", "1") for number in range(3)], [], threading.Semaphore(0)

    def slowly(*args):
        copying.append(args)
        may_go_on.acquire()
        return whole_copy(*args)

    monkeypatch.setattr(tree, "whole_copy", slowly)
    command = asyncio.create_task(project.command(files[2].unlink))
    while not copying:
        await asyncio.sleep(0.001)
    writing = asyncio.create_task(project.ok("write_file", path="f0", content="2"))
    while project.machine.history.busy < 2:
        await asyncio.sleep(0.001)
    may_go_on.release()
    await writing
    may_go_on.release(100)
    await project.undo(await command)
    assert [file.read_text() for file in files] == ["2", "1", "1"]


async def test_ignored_files_survive_the_undo_of_a_command_that_removed_the_rules(project):
    rules = project.put(".gitignore", "data/\n*.log\n")
    project.put("data/precious", "1")
    project.put("old.log", "2")
    before = project.snapshot()
    await project.command(rules.unlink)
    await project.undo()
    assert project.snapshot() == before


async def test_having_a_folder_ignored_first_does_not_lose_it(project):
    project.put("src/a", "1")
    before = project.snapshot()
    _, around = project.running()
    async with around:
        project.put(".gitignore", "src\n")
        await why_not_undoable(project)
        shutil.rmtree(project.root / "src")
    await project.undo()
    assert project.snapshot() == before


@pytest.mark.parametrize("version", "234")
async def test_a_tracked_file_is_kept_though_a_rule_names_it(project, version):
    project.git("init")
    project.put(".gitignore", "build/\n")
    names = ["build/keep/" + "long" * 40, "build/kept.txt"]
    files = [project.put(name, "1") for name in names]
    output = project.put("build/output", "2")
    await project.command(lambda: None)
    project.git("add", "-f", *names)
    project.git("update-index", "--skip-worktree" if version == "3" else "--no-skip-worktree", names[0])
    project.git("update-index", "--index-version", version)
    await project.command(lambda: shutil.rmtree(project.root / "build"))
    await project.undo()
    assert [file.read_text() for file in files] == ["1", "1"] and not output.exists()


async def test_ignore_rules_are_read_as_git_does_and_ignored_files_are_kept_too(project):
    project.git("init")
    project.put(
        ".gitignore", "\ufeff*.log\r\n!keep.log\n/top\nout/\ndocs/**/*.tmp\nlib/*\n!lib/src\n[ab].o\nall/**\n!all/x\n"
    )
    project.put("sub/.gitignore", "!*.log\n*\n!*/\n!*.py\n")
    project.put(".git/info/exclude", "private\n")
    names = "a.log keep.log x/keep.log top x/top out/a x/out/b y/out docs/a/b.tmp docs/c.tmp lib/a lib/src/b a.o c.o"
    names += " sub/a.py sub/b.txt sub/d/e.py sub/d/f private/a all/x all/y d.log/keep.log"
    files = {name: project.put(name, name) for name in names.split()}
    wanted = set(project.git("ls-files", "--others", "--exclude-standard").split()) & set(files)
    assert {name for name in files if not ignores.is_ignored(str(project.root), str(files[name]), False)} == wanted
    await project.command(lambda: [file.unlink() for file in files.values()])
    await project.undo()
    assert {name for name, file in files.items() if file.exists()} == set(files) - {"out/a", "x/out/b"}


async def test_a_tool_used_during_a_command_keeps_its_own_change(project):
    doomed, edited = project.put("doomed", "1"), project.put("edited", "a")
    id, around = project.running()
    async with around:
        doomed.unlink()
        await project.ok("edit_file", path="edited", old="a", new="b")
        await project.ok("write_file", path="new/file", content="c")
        await project.ok("move_path", src="new", dst="moved")
    await project.undo(id)
    assert (doomed.read_text(), edited.read_text(), (project.root / "moved/file").read_text()) == ("1", "b", "c")


async def test_commands_that_overlap_are_told_apart_and_the_doubt_is_said(project):
    a, b = project.put("a", "1"), project.put("b", "2")
    (first, one), (second, two) = project.running("rm a"), project.running("rm b")
    async with one, two:
        a.unlink()
        b.unlink()
    said = await project.undo(first)
    assert (a.exists(), b.exists()) == (True, False) and second in said


async def test_a_command_is_not_blamed_for_what_lies_beyond_its_key(project):
    project.put("sub/a")
    id, around = project.running(caller=Caller("k_two", "two", AGENT_GRANTS, roots=(str(project.root / "sub"),)))
    async with around:
        project.put("elsewhere", "the owner's")
    assert (await project.undo(id)).outcome == "not_found"


async def test_a_stopped_command_can_be_undone(project):
    file, deleted = project.put("a", "1"), asyncio.Event()

    async def command():
        async with project.running()[1]:
            file.unlink()
            deleted.set()
            await asyncio.Event().wait()

    task = asyncio.create_task(command())
    await deleted.wait()
    task.cancel()
    await asyncio.wait([task])
    await project.undo()
    assert task.cancelled() and file.read_text() == "1"


async def test_a_root_that_is_too_large_says_so_until_it_is_not(project):
    small = project.put("small", "1")
    for number in range(6):
        project.put(f"big/{number}", os.urandom(100_000))
    await project.start(undo_max_mb=1)
    assert "too large" in await why_not_undoable(project)
    assert "too large" in project.machine.toolbox.offer("").warnings[0]
    await project.command(small.unlink)
    await project.undo()
    assert small.read_text() == "1"
    project.put(".gitignore", "big")
    assert await why_not_undoable(project) == ""
    assert not any("commands there ask" in each for each in project.machine.toolbox.offer("").warnings)


async def test_what_was_not_kept_is_named(project, home_on_another_disk):
    big = project.put("big", os.urandom(600_000))
    await project.start(undo_max_mb=1)
    await project.command(lambda: big.write_text(""))
    assert "was not kept: big" in await project.undo()


async def test_too_many_entries_count_as_too_large(project, monkeypatch):
    monkeypatch.setattr(tree, "MAX_ENTRIES", 20)
    file = project.put("a", "1")
    await project.command(lambda: [file.unlink(), *(project.put(f"many/{number}") for number in range(30))])
    assert "entries" in await why_not_undoable(project)
    await project.undo()
    assert file.read_text() == "1"
    shutil.rmtree(project.root / "many")
    await why_not_undoable(project)
    assert await why_not_undoable(project) == ""


async def test_more_changes_than_the_system_queues(project):
    noise, file = [project.put("x"), project.put("y")], project.put("a", "1")
    await project.command(lambda: [*(os.utime(noise[number % 2]) for number in range(20_000)), file.unlink()])
    await project.undo()
    assert file.read_text() == "1"
