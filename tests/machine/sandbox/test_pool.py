"""A loop that guards commands never dies unnoticed."""

import errno
import os

import pytest

from services.lib.runtime.tasks import Tasks
from services.machine.fs.path_rules import PathRules
from services.machine.sandbox.launch import Launch
from services.machine.sandbox.layout import SandboxSpec
from services.machine.sandbox.linux.guarded_index import GuardedIndex
from services.machine.sandbox.pool import SandboxPool
from services.machine.sandbox.private_folders import SizeMeter


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


async def run(root, script, on_start):
    """Calls `on_start` once the script runs, and returns its exit code."""
    spec = SandboxSpec(PathRules((str(root),), True, True), False, root.with_name("own"), env=(f"PATH={os.defpath}",))
    launch = Launch(["sh", "-c", f"echo; {script}"], str(root), lambda *_: on_start())
    async with Tasks() as tasks:
        pool = SandboxPool(tasks, lambda: 100)
        try:
            return (await pool.run(spec, launch)).code
        finally:
            pool.close()


def fail_next_refresh(monkeypatch, error, then=lambda: None):
    refresh = GuardedIndex.refresh

    async def failing(index):
        monkeypatch.setattr(GuardedIndex, "refresh", refresh)
        then()
        raise error

    monkeypatch.setattr(GuardedIndex, "refresh", failing)


@pytest.mark.parametrize("script", ["sleep 60", "while :; do : > busy; done"])
async def test_a_guard_that_crashes_ends_the_sandboxs_commands(root, monkeypatch, caplog, script):
    code = await run(root, script, lambda: fail_next_refresh(monkeypatch, RuntimeError()))
    assert code == 137
    assert "its guards failed" in caplog.text


async def test_new_secrets_are_still_hidden_after_a_full_disk(root, monkeypatch):
    def on_start():
        fail_next_refresh(monkeypatch, OSError(errno.ENOSPC, "full"), lambda: (root / ".env").write_text("A=made-up"))

    script = "for n in $(seq 600); do grep -qs masked .env && exit; sleep 0.1; done; exit 1"
    assert await run(root, script, on_start) == 0


async def test_a_size_check_that_crashes_ends_its_owner(root, monkeypatch):
    with pytest.raises(AttributeError, match="excess"):
        await run(root, "sleep 60", lambda: monkeypatch.delattr(SizeMeter, "excess"))
