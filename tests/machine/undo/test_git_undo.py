"""What an undo does to a real repository."""

import shutil
import subprocess

import pytest

from bus_schema.base import OWNER
from bus_schema.files import UndoSelected
from services.machine.undo.reversal.git_formats import locate, read_index, role_of

PRUNE = "git reflog expire --expire=now --all && git gc -q --prune=now"
WHO = {f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
SETUP = """git init -q -b main --template= && echo 1 > a && git add a && git commit -qm one && git tag -am v1 v1
git checkout -qb side && echo side > b && git add b && git commit -qm side && git checkout -q main
echo 2 > a && git commit -qam two && echo stashed > a && git stash -q
echo staged > c && git add c"""


@pytest.fixture(autouse=True)
def identity(monkeypatch):
    for name, value in WHO.items():
        monkeypatch.setenv(name, value)


def shell(project, line):
    return subprocess.run(["sh", "-ec", line], cwd=project.root, check=True, capture_output=True, text=True).stdout


async def command(project, line):
    return await project.command(lambda: shell(project, line))


def picture(project):
    """Returns all that the owner sees of a repository, which must be sound."""
    files = {name: entry for name, entry in project.snapshot().items() if ".git" not in name.split("/")}
    return files, shell(project, "git fsck --no-dangling; git show-ref --head; git stash list; git status -bs")


@pytest.mark.parametrize(
    "line",
    [
        "rm -rf .git",
        "mv .git ../elsewhere",
        "mv .git old",
        "rm -rf .git && git init -q -b main && git add -A && git commit -qm fresh",
        "rm -rf .git/objects .git/refs",
        f"git branch -D side && git tag -d v1 && git stash drop && {PRUNE}",
    ],
)
async def test_l2_history_that_a_command_destroyed_comes_back(project, line):
    shell(project, SETUP)
    before = picture(project)
    await command(project, line)
    said = await project.undo()
    assert said.outcome == "ok" and picture(project) == before, said


@pytest.mark.parametrize("packed", ["true", "git gc -q"])
@pytest.mark.parametrize(
    "line",
    [
        "git branch -D side",
        "git reset --hard HEAD~1",
        "git commit --amend -m other",
        "git checkout -q side",
        "git checkout -q --detach v1",
        "git checkout -qb new && git tag v2",
        "git branch -m side renamed",
        "git stash",
        "git stash pop",
        "git rm --cached c",
    ],
)
async def test_l4_a_git_command_is_undone_and_redone(project, packed, line):
    shell(project, f"{SETUP}\n{packed}")
    await project.ok("write_file", path="good.txt", content="good")
    before = picture(project)
    await command(project, line)
    after = picture(project)
    undone = await project.undo()
    assert picture(project) == before, undone
    redone = await project.undo(undone.call)
    assert picture(project) == after, redone


@pytest.mark.parametrize(
    "logs", ["true", "rm -r .git/logs/HEAD .git/logs/refs/heads; git config core.logAllRefUpdates no"]
)
async def test_a_commit_stays_unless_the_undo_is_told(project, logs):
    shell(project, f"{SETUP}\n{logs}")
    before = picture(project)
    call = await command(project, "echo 3 > a && git commit -qam three")
    said = await project.undo()
    assert "Commits stay: main" in said and f"hawser undo {call} --commits" in said
    assert shell(project, "git log -1 --format=%s; git status -s; cat a") == "three\n M a\n2\n"
    await project.send(UndoSelected(calls=(call,), commits=True), OWNER)
    assert picture(project) == before


async def test_the_last_change_is_looked_for_behind_a_commit_and_that_is_said(project):
    shell(project, SETUP)
    await project.ok("write_file", path="a", content="3\n")
    await command(project, "git add a")
    commit = await command(project, "git commit -qm three")
    said = await project.undo()
    assert f"Passed over {commit}" in said
    assert shell(project, "git log -1 --format=%s; git status -s") == "three\n M a\n"


async def test_a_branch_with_later_commits_is_not_moved_unasked(project):
    shell(project, SETUP)
    before = picture(project)
    await command(project, "git reset -q --soft HEAD~1")
    shell(project, "git commit -qm mine")
    later = picture(project)
    assert "refs/heads/main changed again" in await project.undo() and picture(project) == later
    forced = await project.undo(force=True)
    assert picture(project) == before
    await project.undo(forced.call)
    assert picture(project) == later


async def test_the_owners_commit_between_two_commands_is_kept(project):
    shell(project, SETUP)
    await command(project, "git commit -qm agent")
    shell(project, "git commit -q --allow-empty -m mine")
    before = picture(project)
    await command(project, "git reset -q --hard HEAD~2")
    said = await project.undo(key="one")
    assert picture(project) == before, said


async def test_objects_that_a_later_command_pruned_come_back_with_their_branch(project):
    shell(project, SETUP)
    before = picture(project)
    call = await command(project, "git branch -D side")
    await command(project, "git reflog expire --expire=now HEAD && git gc -q --prune=now")
    await project.undo(call)
    assert picture(project) == before


async def test_a_branch_whose_commits_the_owner_pruned_is_not_put_back_broken(project):
    shell(project, SETUP)
    await command(project, "git branch -D side")
    shell(project, PRUNE)
    before = picture(project)
    assert "pruned" in await project.undo()
    await project.undo(force=True)
    assert picture(project) == before


async def test_a_clone_goes_whole_but_a_repository_with_a_commit_stays(project):
    shell(project, SETUP)
    before = set(project.snapshot())
    await command(project, "git clone -q . copy")
    shell(project, "git -C copy status")
    await project.undo()
    assert set(project.snapshot()) == before
    await command(project, "git clone -q . copy && git -C copy commit -q --allow-empty -m work")
    assert "Commits stay" in await project.undo()
    assert shell(project, "git -C copy fsck --no-dangling; git -C copy log -1 --format=%s") == "work\n"


async def test_a_worktree_and_a_submodule_have_their_own_head(project):
    shell(
        project,
        f"{SETUP}\ngit worktree add -q tree side\ngit -c protocol.file.allow=always submodule -q add ./ lib/sub",
    )
    each = "for each in tree lib/sub; do git -C $each {}; done"
    before = shell(project, each.format("log --format=%H") + "\n" + each.format("status -s"))
    await command(project, each.format("reset -q --hard HEAD~1"))
    await project.undo()
    assert shell(project, each.format("log --format=%H") + "\n" + each.format("status -s")) == before
    await command(project, each.format("commit -q --allow-empty -m new"))
    await project.undo()
    assert shell(project, each.format("log -1 --format=%s")) == "new\nnew\n"


async def test_an_agent_puts_back_a_branch_but_not_the_config_and_hooks(project):
    shell(project, SETUP)
    before = picture(project)
    await command(project, "git branch -D side")
    await project.ok("undo_change")
    assert picture(project) == before
    call = await project.command(lambda: shutil.rmtree(project.root / ".git"))
    assert f"hawser undo {call}" in await project("undo_change") and not (project.root / ".git").exists()


@pytest.mark.parametrize("version", "234")
async def test_the_index_is_read_in_every_version(project, version):
    shell(project, f"{SETUP}\nmkdir d && echo 1 > d/{'long' * 50} && echo 2 > d/z && git add d")
    shell(project, f"git update-index --{'no-' * (version != '3')}skip-worktree a --index-version {version}")
    index = read_index((project.root / ".git/index").read_bytes())
    assert index.objects == [line.split()[1].encode() for line in shell(project, "git ls-files -s").splitlines()]


@pytest.mark.parametrize(
    ("path", "folder", "role"),
    [
        ("/p/.git/refs/heads/objects", "/p/.git", "ref"),
        ("/p/.git/refs/heads/main.lock", "/p/.git", "scratch"),
        ("/p/.git/objects/info/alternates", "/p/.git", "setting"),
        ("/p/.git/worktrees/w/MERGE_HEAD", "/p/.git", "operation"),
        ("/p/.git/modules/lib/sub/objects/ab/cd", "/p/.git/modules/lib/sub", "object"),
        ("/p/.git/modules/a/modules/b/HEAD", "/p/.git/modules/a/modules/b", "head"),
    ],
)
def test_a_path_is_told_by_its_repository_and_role(path, folder, role):
    found, name = locate(path)
    assert (found, role_of(name)) == (folder, role)
