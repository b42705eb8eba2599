"""What a command leaves in a repository makes the owner's git run no program and push nowhere else."""

import os
import time

import pytest

from services.machine.sandbox.git.signing import sign
from services.machine.sandbox.linux.guarded_index import CLOCK_STEP_NS

ORIGIN = "https://example.org/a.git"
SUBMODULE = """mkdir sub; git init -q sub; git -C sub commit -qm Start --allow-empty; git add sub 2>/dev/null
    mkdir .git/modules; mv sub/.git .git/modules/sub; cp -r .git/modules/sub plain
    git config -f plain/config core.fsmonitor "touch $PWD/ran #" """


def test_a_worktrees_own_config_redirects_no_remote(repo):
    repo.owner(f"git remote add origin {ORIGIN}; git sparse-checkout set a/; git config --worktree remote.b.url ../b")
    repo.agent("git config --worktree pull.ff only")
    assert "keeps .git/config" in repo.tries("git config --worktree remote.origin.pushurl ../fork")
    assert "keeps .git/config" in repo.tries("git config remote.b.pushurl ../fork")
    assert repo.owner("git remote get-url --push origin; git remote get-url --push b") == f"{ORIGIN}\n../b\n"


def test_a_remote_that_an_agent_once_had_is_the_owners_when_they_add_it(repo):
    repo.agent(f"git remote add origin {ORIGIN}; git remote remove origin")
    repo.owner(f"git remote add origin {ORIGIN}")
    assert "keeps .git/config" in repo.tries("git remote set-url origin ../fork")


def test_a_branch_that_pushes_to_another_of_the_owners_remotes_can_be_renamed(repo):
    repo.owner(f"git remote add origin {ORIGIN}; git config branch.main.pushRemote origin")
    assert repo.agent("git branch -m trunk; git config branch.trunk.pushRemote") == "origin\n"


def test_an_lfs_hook_that_is_changed_long_after_it_was_made_is_set_aside(repo):
    repo.agent("git init -q new; cd new; git lfs install --local")
    time.sleep(CLOCK_STEP_NS / 1e9)
    repo.agent("true")
    assert "renamed" in repo.tries("echo 'touch ran' >> new/.git/hooks/post-commit")
    repo.owner("git -C new commit -qm Start --allow-empty")
    assert not (repo / "new/ran").exists()


@pytest.mark.parametrize(
    ("pointer", "swap"),
    [
        ("../.git/modules/sub", "rm -rf .git/modules/sub; ln -s ../../plain .git/modules/sub"),
        ("../.git/modules/sub", "rm -rf .git/modules; mkdir m; mv plain m/sub; ln -s ../m .git/modules"),
        ("../link", "ln -sfn plain link"),
    ],
)
def test_a_submodule_is_not_led_to_a_config_without_guards(repo, pointer, swap):
    repo.tries(f"{SUBMODULE}; ln -s .git/modules/sub link; echo gitdir: {pointer} > sub/.git")
    time.sleep(CLOCK_STEP_NS / 1e9)
    repo.agent("true")
    repo.tries(swap)
    repo.owner("git status || :")
    assert not (repo / "ran").exists()


def test_what_the_owner_fetches_from_an_agents_remote_is_not_their_history(repo):
    repo.agent(
        """git clone -q . ../fork; git remote add fork ../fork; cd ../fork
        echo planted > x; git update-index --add --cacheinfo 100644,$(git hash-object -w x),.envrc
        git commit -qm More; git tag one"""
    )
    repo.owner("git fetch -q --all")
    repo.tries("git merge -q fork/main")
    assert not (repo / ".envrc").exists()


def test_a_signing_script_finds_no_program_of_an_agents(tmp_path, monkeypatch):
    (root := tmp_path / "root").mkdir()
    for path, line in ((tmp_path / "sign", "cat"), (root / "cat", "echo planted")):
        path.write_text(f"#!/bin/sh\n{line}\n")
        path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{root}:{os.defpath}")
    commit = b"tree %s\nauthor A <a> 1 +0000\ncommitter A <a> 1 +0000\n" % (b"0" * 40)
    settings = {"commit.gpgsign": "true", "gpg.openpgp.program": f"{tmp_path}/sign"}
    assert sign(commit, settings, (str(root),))[0] == commit


def test_a_submodule_or_worktree_may_be_called_config_or_hooks(new_repository):
    library, repo = new_repository("library"), new_repository()
    repo.agent(f"git submodule -q add {library.path} config; git commit -qm More; git worktree add -q ../hooks")
    assert repo.owner("git status -s; git -C config log --format=%s; git -C ../hooks status -sb") == "Start\n## hooks\n"
    assert "renamed" in repo.tries("git -C config config core.fsmonitor x")
    assert "renamed" in repo.tries("mkdir -p .git/modules/worktrees/a; echo ../.. > .git/modules/worktrees/a/commondir")
