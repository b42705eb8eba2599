"""Stores a small home of this version, which every later one must open: `python -m tests.system.stored.make_home`.

It stores the home itself, that of a joined machine, and a backup.
It is made in the year 2100, so that nothing in it has expired when a test opens it. Its secrets guard nothing.
"""

import json
import os
import shutil
import tarfile
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import redis
from filelock import FileLock

from tests.support.bridge import Bridge
from tests.support.commands import job_in
from tests.support.machines import JoinedMachine
from tests.support.moved_clocks import WORKERS, Clocked
from tests.support.system import wait_until

HOMES = Path(__file__).with_name("homes")
BASE = Path("/tmp/hawser-stored-home")
"""The undo store names files by their whole path, so a stored home has one place."""
MADE = datetime(2100, 1, 1, 12, tzinfo=UTC)
FILE_TIMES = (1_700_000_000, 1_700_000_000)
"""An approval to delete a file holds only while that file keeps its size and time."""
SETTINGS = {"approvals": {"ask_for": ["delete"]}, "shell": {"mode": "blocklist"}, "skills": {"enabled": False}}


@contextmanager
def base_folder():
    with FileLock(f"{BASE}.lock"):
        shutil.rmtree(BASE, ignore_errors=True)
        BASE.mkdir(mode=0o700)
        try:
            yield BASE
        finally:
            shutil.rmtree(BASE)


def fill(bridge):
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
    job = job_in(bridge.call("local_shell", writer["key"], command="sleep 8; echo result-$((6 * 7))"))
    wait_until(lambda: "result-42" in bridge.call("get_job", writer["key"], id=job), 90, lambda: bridge.records()[-3:])
    (write,) = bridge.records(kind="result", tool="write_file")
    os.utime(bridge.root / "doomed.txt", FILE_TIMES)
    assert "approval" in bridge.call("delete_file", writer["key"], path="doomed.txt")
    files = {path.name: path.read_text() for path in bridge.root.iterdir()}
    return {
        "key": writer["key"],
        "revoked_key": gone["key"],
        "files": files,
        "job": job,
        "write": write["call"],
    }


def compact(bridge):
    """Drops the log's history, and the leases of these very processes, which would last until 2100."""
    with redis.Redis.from_url(bridge.redis_url, protocol=2) as client:
        for pattern in ("*:turn", "*:alive:*", "*:ledger:*", "*:replies:*"):
            for key in client.keys(pattern):
                client.delete(key)
        client.bgrewriteaof()
        wait_until(lambda: not client.info("persistence")["aof_rewrite_in_progress"])


def without_logs(entry):
    return None if Path(entry.name).name == "logs" else entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def make(folder):
    folder.mkdir(parents=True)
    with base_folder() as base:
        bridge = Bridge(base, SETTINGS | {"gateway": {"patience_sec": 5}}, {"PATH": "/usr/bin:/bin"})
        clocked = Clocked(bridge)
        for clock in (clocked.clock, clocked.machine_clock):
            clock.set(int(MADE.timestamp() - time.time()))
        with clocked:
            facts = fill(bridge)
            laptop = JoinedMachine(bridge, base / "laptop").login()
            with laptop.join():
                assert not bridge.call("write_file", path="far.txt", content="far", machine="laptop").failed
            clocked.stop(*reversed(WORKERS[1:]))
            compact(bridge)
        facts["written_by"] = bridge.cli("--version").stdout.strip()
        with tarfile.open(folder / "homes.tar.gz", "w:gz") as tar:
            for path in (bridge.home, laptop.home, laptop.root):
                tar.add(path, path.relative_to(base), filter=without_logs)
        bridge.cli("backup", folder / "backup.tar.gz")
    (folder / "facts.json").write_text(json.dumps(facts, indent=2) + "\n")


if __name__ == "__main__":
    make(HOMES / version("hawser-bridge"))
