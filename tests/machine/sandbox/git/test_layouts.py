"""Git works wherever a root lies in its repository."""

import subprocess

import pytest
import yaml

from services.machine.fs.git_layout import repository_of
from tests.support.bridge import Bridge
from tests.support.commands import approved, finished, script, sh, waiting
from tests.support.system import wait_until

LAYOUTS = """
git config --global user.name Owner; git config --global user.email owner@example.org
git config --global init.defaultBranch main; git config --global protocol.file.allow always
git init -q mono; cd mono; mkdir -p apps/web apps/api; echo 1 | tee apps/web/a apps/api/b; git add -A
git commit -qm Start; echo TOKEN=hunter2-not-for-agents > apps/api/.env; echo .env > .git/info/exclude; cd ..
git clone -q --bare mono bare.git; git -C bare.git worktree add -q ../of-bare; git -C bare.git worktree add -q ../unseen
git init -q super; git -C super submodule -q add "$PWD/mono" module
"""


def owner(bridge, lines):
    return subprocess.check_output(["bash", "-ec", lines], cwd=bridge.base, env=bridge.env, text=True)


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    bridge = Bridge(tmp_path_factory.mktemp("bridge"))
    owner(bridge, LAYOUTS)
    roots = [bridge.base / each for each in ("mono/apps/web", "of-bare", "super/module")]
    bridge.root = roots[0]
    bridge.configure({"files": {"roots": list(map(str, roots))}})
    try:
        yield bridge.start()
    finally:
        bridge.stop()


@pytest.mark.parametrize(("root", "git_dir"), [("of-bare", "bare.git"), ("super/module", "super/.git/modules/module")])
def test_a_worktree_of_a_bare_repository_and_a_submodule_work_unasked(bridge, root, git_dir):
    lines = f"""set -e; cd {bridge.base / root}; git switch -qc work; echo 2 > apps/web/a; git commit -qam Work
        git config pull.ff only; git worktree add -q inner; git worktree prune; git gc -q; git -C inner status -s"""
    assert "[exit 0" in (result := script(bridge, lines)) and "renamed" not in result, result
    assert owner(bridge, f"cd {root}/inner; git log -1 --format=%s; git config pull.ff") == "Work\nonly\n"
    assert owner(bridge, "git -C unseen status -sb") == "## unseen\n"
    there = bridge.base / git_dir
    result = script(
        bridge, f"touch {there}/hooks/pre-push; echo '[alias]x=!x' > {there}/worktrees/inner/config.worktree"
    )
    assert "Read-only" in result and "renamed" in result
    assert "No such file" in sh(bridge, f"cat {bridge.base}/super/.gitmodules {bridge.base}/unseen/apps/web/a")


def test_g12_a_folder_of_a_monorepo_asks_once(bridge):
    top = bridge.base / "mono"
    wait_until(lambda: "shell.repositories" in (bridge.base / "up.log").read_text())
    assert f"the repository {top}." in bridge.cli("doctor", check=False).stdout
    assert "until the owner agrees" in script(bridge, "git log; cat ../api/b")
    assert approved(bridge, "local_shell", command="git status --short", cwd=".") == "[exit 0]"
    assert "[exit 0" in sh(bridge, "echo 2 > a; git add -A; git commit -qam Work")
    assert owner(bridge, "git -C mono show --name-only --format=") == "apps/web/a\n"
    result = script(bridge, "cat ../api/.env; touch ../api/b ../../new ../../.git/hooks/pre-push")
    assert result.count("Read-only") == 3 and "hunter2" not in result

    with waiting(bridge, "local_shell", bridge.key()["key"], command="git log -1") as (request, result):
        assert "whole history" in request["reason"]
        bridge.cli("approve", request["id"], "--always")
        result.result()
    assert yaml.safe_load((bridge.home / "config.yaml").read_text())["shell"] == {"repositories": [str(top)]}
    assert sh(bridge, "git log -1 --format=%s", bridge.key()["key"]) == "Work\n[exit 0]"
    assert "not a git repository" in sh(bridge, "git log", bridge.key("--roots", bridge.root)["key"])


def test_always_needs_a_setting_to_save(bridge):
    with waiting(bridge, "local_shell", command="true", network=True) as (request, result):
        assert "No setting stands for" in bridge.cli("approve", request["id"], "--always", check=False).stderr
        bridge.cli("approve", request["id"])
        assert "exit 0" in finished(bridge, result.result())


def test_a_repository_of_the_whole_home_is_no_projects(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    assert repository_of(f"{tmp_path}/project") is None
