"""Homes that earlier versions stored. One that no longer opens needs a migration, not a new fixture."""

import json
import os
import re
import shutil
import sqlite3
import tarfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import pytest
import redis

from services.lib.config.home import home_dir
from services.lib.net.gateway_client import GatewayError, saved_login
from services.lib.tools import Failed
from services.machine.daemon.journal import Journal
from services.machine.tools.shell.folders import Folders
from services.machine.undo.store import Store
from tests.support.bridge import Bridge
from tests.support.commands import approved
from tests.support.machines import JoinedMachine
from tests.support.system import wait_until
from tests.system.stored.make_home import BASE, FILE_TIMES, HOMES, base_folder

STORED = sorted(HOMES.iterdir())


def test_this_version_has_one_and_none_names_the_checkout():
    assert HOMES / version("hawser-bridge") in STORED, "Run: python -m tests.system.stored.make_home"
    for folder in STORED:
        data = (folder / "facts.json").read_bytes()
        assert json.loads(data)["written_by"] == f"hawser {folder.name}"
        for archive in ("homes.tar.gz", "backup.tar.gz"):
            with tarfile.open(folder / archive) as tar:
                data += b"".join(tar.extractfile(each).read() for each in tar if each.isfile())
        assert b"site-packages" not in data and b".venv" not in data
        # The home's own paths may begin or end like the checkout's, such as with /tmp/hawser or /project.
        assert bytes(Path(__file__).parents[3]) not in re.sub(bytes(BASE) + rb"[\w/.-]*", b"", data)


@pytest.fixture(params=STORED, ids=lambda folder: folder.name)
def stored(request):
    """Gives a bridge on the stored home, not yet started, with that home's facts and its backup."""
    facts = json.loads((request.param / "facts.json").read_text())
    with base_folder() as base:
        bridge = Bridge(base)
        with tarfile.open(request.param / "homes.tar.gz") as tar:
            tar.extractall(base, filter="data")
        for name, text in facts["files"].items():
            (bridge.root / name).write_text(text)
        os.utime(bridge.root / "doomed.txt", FILE_TIMES)
        try:
            yield bridge, facts, request.param / "backup.tar.gz"
        finally:
            bridge.stop()


def test_a_stored_journal_still_knows_the_calls_that_ran(stored):
    bridge, facts, _ = stored
    with closing(Journal(bridge.home / "journal.db")) as journal:
        assert b"notes.txt" in journal.find(facts["write"])


@pytest.mark.parametrize("source", ["in place", "from its backup"])
def test_a_stored_home_opens_whole(stored, source):
    bridge, facts, backup = stored
    if source == "from its backup":
        shutil.rmtree(bridge.home)
        bridge.cli("restore", backup)
    bridge.start()
    key, notes = facts["key"], bridge.root / "notes.txt"
    with pytest.raises(GatewayError, match="revoked"):
        bridge.call("get_status", facts["revoked_key"])

    finished = bridge.call("get_tasks", key, id="T1", verbose=True)
    assert all(part in finished for part in ("finished work", "a note", "its result"))
    assert "an unread message" in bridge.call("read_messages", key)
    assert "its context" in bridge.call("take_task", key)
    assert "T3" in bridge.call("delegate_task", key, instruction="new work")

    assert "result-42" in bridge.call("get_job", key, id=facts["job"])

    assert "\n-before\n" in bridge.cli("diff", facts["write"]).stdout
    assert not bridge.call("undo_change", key, id=facts["write"]).failed
    assert not bridge.call("write_file", key, path="notes.txt", content="after", request_id="once").failed
    assert notes.read_text() == "before"

    (approval,) = bridge.json("approvals")
    bridge.cli("approve", approval["id"])
    wait_until(lambda: not (bridge.root / "doomed.txt").exists(), explain=lambda: bridge.records()[-3:])

    laptop = JoinedMachine(bridge, bridge.base / "laptop")
    laptop.key = json.loads((laptop.home / "login.json").read_text()) | {"gateway": bridge.url}
    (laptop.home / "login.json").write_text(json.dumps(laptop.key))
    with laptop.join():
        assert bridge.call("read_file", key, path="far.txt", machine="laptop") == "far"
        undone = approved(bridge, "undo_change", machine="laptop")
        assert not (laptop.root / "far.txt").exists(), undone

    with redis.Redis.from_url(bridge.redis_url, protocol=2) as client:
        client.set("hawser:task_board:head", json.dumps({"format": 99}))
    assert "format 99" in bridge.call("delegate_task", key, instruction="refused")

    bridge.stop()
    found = bridge.cli("audit", "search", "--tool", "delegate_task").stdout
    assert "finished work" in found and "new work" in found
    assert not bridge.cli("audit", "search", "stream_lost", "--json", check=False).stdout.count('"stream_lost"')
    assert bridge.json("audit", "verify")["ok"]


@pytest.mark.parametrize("kind", [Store, Journal])
def test_a_newer_database_is_refused_and_left_alone(tmp_path, kind):
    with closing(sqlite3.connect(path := tmp_path / "newer.db")) as database:
        database.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    with pytest.raises(Failed, match="format 99, from a newer Hawser"):
        kind(path)
    assert path.read_bytes() == before


def test_a_newer_login_and_newer_working_folders_are_refused():
    (path := home_dir() / "login.json").write_text('{"version": 99}')
    with pytest.raises(GatewayError, match="newer Hawser"):
        saved_login()
    with pytest.raises(Failed, match="format 99, from a newer Hawser"):
        Folders(path)
