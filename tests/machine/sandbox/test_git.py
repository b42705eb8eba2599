"""Everyday work with git needs no approval, also where the root is a linked worktree."""

import pytest

from services.machine.fs.git_layout import repository_of
from tests.support.bridge import Bridge
from tests.support.commands import git, script, sh, without_changes


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    bridge = Bridge(tmp_path_factory.mktemp("bridge"))
    (bridge.user / ".gitconfig").write_text("[user]\nname = Owner\nemail = owner@example.org\n")
    bridge.main = bridge.root
    (bridge.root / ".vscode").mkdir()
    (bridge.root / ".vscode/tasks.json").write_text("{}")
    (bridge.root / "vendor").mkdir()
    (bridge.root / "vendor/.mcp.json").write_text("{}")
    git(bridge, "init", "-q")
    git(bridge, "add", ".vscode")
    git(bridge, "commit", "-qm", "Start")
    git(bridge, "worktree", "add", "-q", "../linked")
    bridge.root = bridge.base / "linked"
    (bridge.main / "vendor").rename(bridge.root / "vendor")
    try:
        yield bridge.start()
    finally:
        bridge.stop()


def test_a_rebase_goes_on_after_a_conflict(bridge):
    commit = "echo {0} > a; git add a; git commit -qm {0}".format
    sh(bridge, f"{commit('one')}; git checkout -qb two HEAD~; {commit('two')}; git rebase linked", cwd=".")
    assert without_changes(sh(bridge, "echo both > a; git add a; git rebase --continue")).endswith("[exit 0]")
    assert git(bridge, "log", "--format=%s").split() == ["two", "one", "Start"]


def test_the_repository_behind_it_stays_guarded(bridge):
    assert "Read-only" in sh(bridge, f"touch {bridge.main}/.git/hooks/pre-commit")
    assert "keeps .git/config" in sh(bridge, "git config core.fsmonitor x")
    assert "No such file" in sh(bridge, f"cat {bridge.main}/.vscode/tasks.json")
    narrow = bridge.key("--roots", bridge.root)["key"]
    assert "no repository above the roots" in sh(bridge, "git status", narrow)


def test_a_pointer_alone_shows_no_repository(bridge, tmp_path):
    (tmp_path / ".git").write_bytes((bridge.root / ".git").read_bytes())
    assert repository_of(str(tmp_path)).needs_consent((str(tmp_path),))


def test_a_copy_of_the_owners_settings_stays_until_it_differs(bridge):
    assert (
        without_changes(sh(bridge, "git worktree add -q inner && git -C inner status --short", cwd=".")) == "[exit 0]"
    )
    assert sh(bridge, "git -C inner status --short") == "[exit 0]"
    assert "renamed" in sh(bridge, "echo x > inner/.vscode/tasks.json")
    assert not (bridge.root / "inner/.vscode").exists()
    assert "renamed" in script(bridge, "cp vendor/.mcp.json .")


def test_var_tmp_is_the_keys_own(bridge):
    assert sh(bridge, "echo a > /var/tmp/a; cat /tmp/a") == "a\n[exit 0]"
