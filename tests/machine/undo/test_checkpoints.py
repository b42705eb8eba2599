"""What a command changed comes back, whether changes are found by notifications or by a walk."""

import asyncio
import os
import random
import shutil
import threading
from types import SimpleNamespace

import pytest

from bus_schema.base import AGENT_GRANTS, OWNER, Caller
from services.machine.fs import ignores
from services.machine.fs.states import with_content
from services.machine.undo import history
from services.machine.undo.checkpoints import attribution as blame
from services.machine.undo.checkpoints import tree


@pytest.fixture(autouse=True, params=["notified", "walked"])
async def way(request, monkeypatch, desk):
    if request.param == "walked":
        monkeypatch.setattr(tree, "sees_all_changes", lambda root: False)
        await desk.start()


async def uncovered(desk):
    return await desk.machine.checkpoints.uncovered(desk.machine.path_rules(OWNER))


async def test_all_that_a_command_did_is_undone_and_redone(desk):
    root = desk.root
    desk.put("src/deep/a.py", b"\xff\x00a")
    desk.put("src/run.sh", "#!/bin/sh", 0o755)
    desk.put(os.fsdecode(b"src/caf\xe9"), os.urandom(2_500_000))
    desk.put("notes", "mine", 0o600)
    desk.put("plain", "file")
    (root / "src/empty").mkdir(0o750)
    (root / "link").symlink_to("notes")
    before = desk.picture()

    def wreck():
        shutil.rmtree(root / "src")
        (root / "src").symlink_to(desk.base)
        (root / "notes").write_text("")
        (root / "notes").chmod(0o644)
        (root / "link").unlink()
        (root / "plain").unlink()
        desk.put("plain/now/a/folder", "x")

    await desk.command(wreck)
    after = desk.picture()
    undone = await desk.undo()
    assert desk.picture() == before, undone
    await desk.undo(undone.call)
    assert desk.picture() == after


@pytest.mark.parametrize("seed", range(6))
async def test_any_run_of_commands_and_tools_unwinds_step_by_step(desk, seed):
    chance, pictures = random.Random(seed), []

    def some_path():
        return "/".join(chance.choices("abc", k=chance.randint(1, 3)))

    def meddle():
        for _ in range(6):
            path, other = desk.root / some_path(), desk.root / some_path()
            deeds = [
                lambda path, other: desk.put(path, str(chance.random())),
                lambda path, other: desk.put(path, "same"),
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
        before = desk.picture()
        match chance.randrange(5):
            case 0:
                await desk("write_file", path=some_path(), content=str(chance.random()))
            case 1:
                await desk("move_path", src=some_path(), dst=some_path(), overwrite=True)
            case 2:
                await desk("delete_file", path=some_path(), recursive=True)
            case _:
                await desk.command(meddle)
        if desk.picture() != before:
            pictures.append(before)
    assert len(pictures) > 5
    for before in reversed(pictures):
        said = await desk.undo()
        assert desk.picture() == before, said
    assert (await desk.undo()).outcome == "not_found"


async def test_permissions_that_a_command_took_away_come_back(desk):
    file = desk.put("src/a", "1")
    before = desk.picture()

    def lock_up():
        desk.put("src/new/b").parent.chmod(0o555)
        file.chmod(0)
        file.parent.chmod(0o555)

    await desk.command(lock_up)
    said = await desk.undo()
    assert desk.picture() == before, said


async def test_an_edit_comes_back_after_tests_and_a_commit(desk):
    file = desk.put("app.py", "x = 1\r\n")
    desk.git("init")
    await desk.ok("edit_file", path="app.py", old="1", new="2")
    await desk.command(lambda: [desk.put(name, "x") for name in ("__pycache__/app.pyc", ".pytest_cache/v/nodeids")])
    await desk.command(lambda: (desk.git("add", "app.py"), desk.git("commit", "-m", "Two")))
    git_data = desk.picture(desk.root / ".git")
    assert "edit_file" in await desk.undo()
    assert file.read_bytes() == b"x = 1\r\n"
    assert desk.picture(desk.root / ".git") == git_data


async def test_the_owners_own_edits_are_not_put_down_to_a_command(desk):
    file = desk.put("a", "1")
    await desk.command(lambda: None)
    file.write_text("2")
    desk.put("b", "mine")
    await desk.command(file.unlink)
    await desk.undo()
    assert {name: content for name, (_, content) in desk.picture().items()} == {"a": b"2", "b": b"mine"}


async def test_what_may_be_the_owners_edit_during_a_long_command_is_never_discarded_unasked(desk, monkeypatch):
    monkeypatch.setattr(blame, "BRIEF_SEC", -1)
    mine, built, gone = desk.put("mine", "1"), desk.put("built", "1"), desk.put("gone", "1")
    await desk.command(lambda: [gone.unlink(), built.write_text("")])
    assert (await desk.undo()).outcome == "ok", "nothing is lost by putting these back"
    await desk.command(lambda: [gone.unlink(), built.write_text("2"), mine.write_text("2"), desk.put("new", "2")])
    after = desk.picture()
    assert (asked := await desk("undo_change")).outcome == "asks"
    assert "built, mine, new" in asked.reply.preview
    assert "--keep PATH" in await desk.undo()
    assert "no " in await desk.undo(keep=("mien",))
    assert desk.picture() == after
    await desk.undo(keep=("mine", "new"))
    assert [each.read_text() for each in (gone, built, mine, desk.root / "new")] == ["1", "1", "2", "2"]


@pytest.mark.parametrize(("written", "ended", "unsure"), [(129.5, 130, False), (110, 130, True), (130, 0, True)])
def test_only_what_a_long_command_wrote_as_it_ended_is_surely_its_own(monkeypatch, written, ended, unsure):
    monkeypatch.setattr(blame, "BRIEF_SEC", 1)
    run = blame.Run(SimpleNamespace(began=100), None, "npm run format", ended)
    step = SimpleNamespace(path="/src/a.js", after=SimpleNamespace(modified=written * 1e9))
    assert blame.is_unsure(run, step, 130.2) == unsure


async def test_a_write_overtakes_the_first_checkpoint_and_is_not_put_down_to_the_command(desk, monkeypatch):
    monkeypatch.setattr(history, "GIVE_WAY_SEC", 0)
    files, copying, may_go_on = [desk.put(f"f{number}", "1") for number in range(3)], [], threading.Semaphore(0)

    def slowly(*args):
        copying.append(args)
        may_go_on.acquire()
        return with_content(*args)

    monkeypatch.setattr(tree, "with_content", slowly)
    command = asyncio.create_task(desk.command(files[2].unlink))
    while not copying:
        await asyncio.sleep(0.001)
    writing = asyncio.create_task(desk.ok("write_file", path="f0", content="2"))
    while desk.machine.history.busy < 2:
        await asyncio.sleep(0.001)
    may_go_on.release()
    await writing
    may_go_on.release(100)
    await desk.undo(await command)
    assert [file.read_text() for file in files] == ["2", "1", "1"]


async def test_ignored_files_survive_the_undo_of_a_command_that_removed_the_rules(desk):
    rules = desk.put(".gitignore", "data/\n*.log\n")
    desk.put("data/precious", "1")
    desk.put("old.log", "2")
    before = desk.picture()
    await desk.command(rules.unlink)
    await desk.undo()
    assert desk.picture() == before


async def test_having_a_folder_ignored_first_does_not_lose_it(desk):
    desk.put("src/a", "1")
    before = desk.picture()
    _, around = desk.running()
    async with around:
        desk.put(".gitignore", "src\n")
        await uncovered(desk)
        shutil.rmtree(desk.root / "src")
    await desk.undo()
    assert desk.picture() == before


@pytest.mark.parametrize("version", "234")
async def test_a_tracked_file_is_kept_though_a_rule_names_it(desk, version):
    desk.git("init")
    desk.put(".gitignore", "build/\n")
    names = ["build/keep/" + "long" * 40, "build/kept.txt"]
    files = [desk.put(name, "1") for name in names]
    output = desk.put("build/output", "2")
    await desk.command(lambda: None)
    desk.git("add", "-f", *names)
    desk.git("update-index", "--skip-worktree" if version == "3" else "--no-skip-worktree", names[0])
    desk.git("update-index", "--index-version", version)
    await desk.command(lambda: shutil.rmtree(desk.root / "build"))
    await desk.undo()
    assert [file.read_text() for file in files] == ["1", "1"] and not output.exists()


async def test_what_is_covered_is_what_git_would_not_ignore(desk):
    desk.git("init")
    desk.put(
        ".gitignore", "\ufeff*.log\r\n!keep.log\n/top\nout/\ndocs/**/*.tmp\nlib/*\n!lib/src\n[ab].o\nall/**\n!all/x\n"
    )
    desk.put("sub/.gitignore", "!*.log\n*\n!*/\n!*.py\n")
    desk.put(".git/info/exclude", "private\n")
    names = "a.log keep.log x/keep.log top x/top out/a x/out/b y/out docs/a/b.tmp docs/c.tmp lib/a lib/src/b a.o c.o"
    names += " sub/a.py sub/b.txt sub/d/e.py sub/d/f private/a all/x all/y d.log/keep.log"
    files = {name: desk.put(name, name) for name in names.split()}
    wanted = set(desk.git("ls-files", "--others", "--exclude-standard").split()) & set(files)
    assert {name for name in files if not ignores.is_ignored(str(desk.root), str(files[name]), False)} == wanted
    await desk.command(lambda: [file.unlink() for file in files.values()])
    await desk.undo()
    assert {name for name, file in files.items() if file.exists()} == wanted


async def test_a_tool_used_during_a_command_keeps_its_own_change(desk):
    doomed, edited = desk.put("doomed", "1"), desk.put("edited", "a")
    id, around = desk.running()
    async with around:
        doomed.unlink()
        await desk.ok("edit_file", path="edited", old="a", new="b")
        await desk.ok("write_file", path="new/file", content="c")
        await desk.ok("move_path", src="new", dst="moved")
    await desk.undo(id)
    assert (doomed.read_text(), edited.read_text(), (desk.root / "moved/file").read_text()) == ("1", "b", "c")


async def test_commands_that_overlap_are_told_apart_and_the_doubt_is_said(desk):
    a, b = desk.put("a", "1"), desk.put("b", "2")
    (first, one), (second, two) = desk.running("rm a"), desk.running("rm b")
    async with one, two:
        a.unlink()
        b.unlink()
    said = await desk.undo(first)
    assert (a.exists(), b.exists()) == (True, False) and second in said


async def test_a_command_is_not_blamed_for_what_lies_beyond_its_key(desk):
    desk.put("sub/a")
    id, around = desk.running(caller=Caller("k_two", "two", AGENT_GRANTS, roots=(str(desk.root / "sub"),)))
    async with around:
        desk.put("elsewhere", "the owner's")
    assert (await desk.undo(id)).outcome == "not_found"


async def test_a_stopped_command_can_be_undone(desk):
    file, deleted = desk.put("a", "1"), asyncio.Event()

    async def command():
        async with desk.running()[1]:
            file.unlink()
            deleted.set()
            await asyncio.Event().wait()

    task = asyncio.create_task(command())
    await deleted.wait()
    task.cancel()
    await asyncio.wait([task])
    await desk.undo()
    assert task.cancelled() and file.read_text() == "1"


async def test_a_root_that_is_too_large_says_so_until_it_is_not(desk):
    small = desk.put("small", "1")
    desk.put("big", os.urandom(600_000))
    await desk.start(undo_max_mb=1)
    assert "too large" in await uncovered(desk)
    assert "too large" in desk.machine.toolbox.offer("").warnings[0]
    await desk.command(small.unlink)
    await desk.undo()
    assert small.read_text() == "1"
    desk.put(".gitignore", "big")
    assert await uncovered(desk) == "" and not desk.machine.toolbox.offer("").warnings


async def test_what_was_not_kept_is_named(desk):
    big = desk.put("big", os.urandom(600_000))
    await desk.start(undo_max_mb=1)
    await desk.command(big.unlink)
    assert "was not kept: big" in await desk.undo()


async def test_too_many_entries_count_as_too_large(desk, monkeypatch):
    monkeypatch.setattr(tree, "MAX_ENTRIES", 20)
    file = desk.put("a", "1")
    await desk.command(lambda: [file.unlink(), *(desk.put(f"many/{number}") for number in range(30))])
    assert "entries" in await uncovered(desk)
    await desk.undo()
    assert file.read_text() == "1"
    shutil.rmtree(desk.root / "many")
    await uncovered(desk)
    assert await uncovered(desk) == ""


async def test_more_changes_than_the_system_queues(desk):
    noise, file = [desk.put("x"), desk.put("y")], desk.put("a", "1")
    await desk.command(lambda: [*(os.utime(noise[number % 2]) for number in range(20_000)), file.unlink()])
    await desk.undo()
    assert file.read_text() == "1"
