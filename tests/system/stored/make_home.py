"""Stores a small home of this version, which every later one must open: `python -m tests.system.stored.make_home`.

It is made in the year 2100, so that nothing in it has expired when a test opens it. Its secrets guard nothing.
"""

import json
import shutil
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import redis
from filelock import FileLock

from tests.support.bridge import Bridge
from tests.support.machines import JoinedMachine
from tests.support.moved_clocks import WORKERS, Clocked
from tests.support.system import wait_until

HOMES = Path(__file__).with_name("homes")
BASE = Path("/tmp/hawser-stored-home")
"""The undo store names files by their whole path, so a stored home has one place."""
MADE = datetime(2100, 1, 1, 12, tzinfo=UTC)
SETTINGS = {"approvals": {"ask_for": ["delete"]}, "skills": {"enabled": False}}


@contextmanager
def its_place():
    with FileLock(f"{BASE}.lock"):
        shutil.rmtree(BASE, ignore_errors=True)
        BASE.mkdir(mode=0o700)
        try:
            yield BASE
        finally:
            shutil.rmtree(BASE)


def live_a_little(bridge):
    """Returns what a test must know, and can't read from the home."""
    writer, gone = bridge.key(label="writer"), bridge.key(label="gone")
    bridge.cli("key", "revoke", gone["id"])
    (bridge.root / "notes.txt").write_text("before")
    (bridge.root / "doomed.txt").write_text("doomed")
    for tool, arguments in (
        ("delegate_task", {"instruction": "finished work", "agent": "planner"}),
        ("take_task", {"id": "T1"}),
        ("update_task", {"id": "T1", "status": "done", "note": "a note", "result": "its result"}),
        ("delegate_task", {"instruction": "open work", "context": "its context", "agent": "planner"}),
        ("send_message", {"to": "writer", "text": "an unread message", "agent": "planner"}),
        ("write_file", {"path": "notes.txt", "content": "after", "request_id": "once"}),
    ):
        result = bridge.call(tool, writer["key"], **arguments)
        assert not result.failed, result
    assert "approval" in bridge.call("delete_file", writer["key"], path="doomed.txt")
    files = {path.name: path.read_text() for path in bridge.root.iterdir()}
    return {"key": writer["key"], "revoked_key": gone["key"], "files": files}


def compact(bridge):
    """Drops the log's history, and the leases of these very processes, which would last until 2100."""
    with redis.Redis.from_url(bridge.redis_url, protocol=2) as client:
        for pattern in ("*:turn", "*:alive:*", "*:ledger:*", "*:replies:*"):
            for key in client.keys(pattern):
                client.delete(key)
        client.bgrewriteaof()
        wait_until(lambda: not client.info("persistence")["aof_rewrite_in_progress"])


def make(folder):
    folder.mkdir(parents=True)
    with its_place() as base:
        bridge = Bridge(base, SETTINGS | {"gateway": {"patience_sec": 5}}, {"PATH": "/usr/bin:/bin"})
        clocked = Clocked(bridge)
        for clock in (clocked.clock, clocked.machine_clock):
            clock.set(int(MADE.timestamp() - time.time()))
        with clocked:
            facts = live_a_little(bridge)
            laptop = JoinedMachine(bridge, base / "laptop").login()
            with laptop.join():
                facts["login"] = json.loads((laptop.home / "login.json").read_text())
            clocked.stop(*reversed(WORKERS[1:]))
            compact(bridge)
        bridge.cli("backup", folder / "backup.tar.gz")
    (folder / "facts.json").write_text(json.dumps(facts, indent=2) + "\n")


if __name__ == "__main__":
    make(HOMES / version("hawser-bridge"))
