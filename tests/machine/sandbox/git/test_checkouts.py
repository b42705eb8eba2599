"""Git may bring guarded files from the owner's own history, and from nowhere else."""

import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.commands import job_in, printed, sh, stopped
from tests.support.system import wait_until

BRANCHES = """
git branch bare
mkdir .vscode; echo 1 > .vscode/settings.json; echo 1 > .vscode/gone.json; echo 1 > .pre-commit-config.yaml
git add -A; git commit -qm One; git switch -qc other
mkdir -p .husky .vscode/deep; echo true > .husky/pre-commit; chmod +x .husky/pre-commit; git rm -q .vscode/gone.json
echo 22 | tee .vscode/settings.json .vscode/deep/new.json .pre-commit-config.yaml
git add -A; git commit -qm Two; git switch -q main
"""
FORGE = "git update-index --add --cacheinfo 100644,$(echo planted | git hash-object -w --stdin),{}"


@pytest.fixture
def repo(repo):
    repo.owner(BRANCHES)
    return repo


def planted(repo):
    files = (each for each in repo.path.rglob("*") if each.is_file() and ".git" not in each.parts)
    return [each for each in files if "unapproved" not in str(each) and each.read_text() == "planted\n"]


def test_g10_a_switch_is_whole(repo):
    for branch in ("other", "main", "bare", "other", "bare", "main"):
        assert repo.agent(f"git switch -q {branch}; git status --short") == ""
        assert repo.owner("git status --short --ignored") == ""
    lines = "git switch -qc f; echo 2 > a; git commit -qam Work; git rebase -q other; echo 3 > a; git commit -qam More"
    assert repo.agent(f"{lines}; git diff --name-only other") == "a\n"
    assert (repo / ".husky/pre-commit").stat().st_mode & 0o100
    for name in (".husky/pre-commit", ".vscode/deep/new.json", ".pre-commit-config.yaml"):
        assert "Read-only" in repo.tries(f"echo planted > {name}")


def test_g10_so_is_a_worktree_and_a_commit_that_the_owner_made_since(repo):
    repo.agent("git worktree add -q ../tree other")
    repo.owner("git switch -qc later; echo 333 > .vscode/settings.json; git commit -qam Later; git switch -q main")
    assert repo.agent("git switch -q later; cat .vscode/settings.json; git -C ../tree status --short") == "333\n"
    repo.agent("git worktree remove ../tree")


@pytest.mark.parametrize("name", [".vscode/settings.json", ".vscode/new.json", ".pre-commit-config.yaml", ".envrc"])
def test_a_commit_of_the_agents_own_plants_nothing(repo, name):
    forge = FORGE.format(name)
    repo.agent(
        f"{forge}; git update-ref refs/remotes/origin/main $(git commit-tree -m X $(git write-tree)); git reset -q"
    )
    repo.owner("git commit -qm Later --allow-empty; git pack-refs --all")
    result = repo.tries("git switch -q --detach origin/main")
    assert "was not written" in result or "renamed" in result
    assert planted(repo) == []


def test_nor_does_a_forged_object_or_a_ref_from_a_file_tool(repo, bridge):
    commit = repo.agent(f"{FORGE.format('.envrc')}; git commit-tree -m X $(git write-tree); git reset -q").strip()
    assert not bridge.call("write_file", path="app/.git/refs/heads/forged", content=f"{commit}\n").failed
    tip = repo.owner("git rev-parse other").strip()
    stored = repo / f".git/objects/{tip[:2]}/{tip[2:]}"
    forged = zlib.decompress((repo / f".git/objects/{commit[:2]}/{commit[2:]}").read_bytes())
    stored.unlink()
    stored.write_bytes(zlib.compress(forged))
    assert "renamed" in repo.tries("git checkout -q forged -- .envrc")
    assert planted(repo) == []


def test_committed_files_stay_when_one_beside_them_is_set_aside(repo):
    assert "renamed" in repo.tries("git switch -q other; echo planted > .husky/post-merge")
    assert repo.owner("git status --short") == "?? .husky.unapproved/\n" and planted(repo) == []


def test_the_owners_commit_beside_a_server_is_theirs(repo, bridge):
    job = job_in(sh(bridge, "echo up; cat", cwd="app", background=True))
    printed(bridge, job, "up\n")
    bridge.key()  # That takes longer than a command takes to fall quiet.
    repo.owner("git switch -qc later; echo 333 > .vscode/settings.json; git commit -qam Later; git switch -q main")
    assert repo.agent("git switch -q later; cat .vscode/settings.json") == "333\n"
    assert "renamed" not in stopped(bridge, job)


def test_the_owners_unsaved_change_is_not_removed(repo):
    (repo / ".vscode/settings.json").write_text("mine")
    assert "half done" in repo.tries("git checkout -qf other")
    assert (repo / ".vscode/settings.json").read_text() == "mine"


def test_a_file_that_is_held_open_stays_under_watch(repo, bridge):
    lines = "git switch -q other; exec 3<> .husky/pre-commit; echo held; read; echo planted >&3; echo done; read"
    (repo / "job.sh").write_text(lines)
    job = job_in(sh(bridge, "bash job.sh", cwd="app", background=True))
    printed(bridge, job, "held\n")
    sh(bridge, "sleep 0.6")
    bridge.call("send_job_input", id=job, text="\n")
    printed(bridge, job, "done\n")
    assert "renamed" in stopped(bridge, job) and planted(repo) == []


def test_g11_what_the_owner_does_during_a_command_is_left_alone(repo, bridge):
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(sh, bridge, "touch began; until [ -e done ]; do sleep 0.05; done", cwd="app")
        wait_until((repo / "began").exists)
        reader = bridge.key(allow="shell,read")["key"]  # That takes longer than a command takes to fall quiet.
        repo.owner("git switch -q other; mkdir .claude; echo mine > .claude/settings.json")
        assert sh(bridge, "cat app/.claude/settings.json", reader).startswith("mine")
        (repo / "done").touch()
        assert "renamed" not in result.result()
    assert repo.owner("git status --short") == "?? .claude/\n?? began\n?? done\n"
