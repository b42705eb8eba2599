import io
import json
import stat
import tarfile
import threading

import pytest
import redis

from tests.support.system import wait_until


def test_a_backup_of_a_busy_bridge_restores_keys_audit_and_undo(new_bridge, tmp_path):
    old = new_bridge({"gateway": {"patience_sec": 44}}).start()
    key, archive, done = old.key()["key"], tmp_path / "backup.tar.gz", threading.Event()
    (old.root / "a.txt").write_text("before")
    old.call("write_file", key, path="a.txt", content="after")
    (change,) = old.records(kind="result", tool="write_file")

    def keep_busy():
        while not done.is_set():
            old.call("write_file", key, path="busy.txt", content="x", append=True)

    busy = threading.Thread(target=keep_busy)
    busy.start()
    try:
        assert "Agents could read" in old.cli("backup", "here.tar.gz", check=False).stderr
        old.cli("backup", archive)
    finally:
        done.set()
        busy.join()
    assert stat.S_IMODE(archive.stat().st_mode) == 0o600
    assert "Stop it first" in old.cli("restore", archive, check=False).stderr
    old.stop()

    new = new_bridge({"gateway": {"patience_sec": 1}})
    assert "What it held is in" in new.cli("restore", archive).stdout
    assert "44" in (new.home / "config.yaml").read_text()
    new.start("--root", old.root)
    assert new.call("read_file", key, path="a.txt") == "after"
    new.cli("undo", change["call"])
    assert (old.root / "a.txt").read_text() == "before"
    wait_until(lambda: "read_file" in new.cli("audit", "search", "read_file").stdout)
    new.cli("audit", "verify")


def packed(path, **files):
    with tarfile.open(path, "w:gz") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return path


@pytest.mark.parametrize("fault", ["newer", "cut", "foreign", "escapes"])
def test_a_bad_backup_changes_nothing(new_bridge, tmp_path, fault):
    bridge = new_bridge({"board": {"lease_sec": 5}})
    files = {"hawser-backup.json": json.dumps({"version": 2 if fault == "newer" else 1}).encode(), "config.yaml": b""}
    files = {"foreign": {"other": b""}, "escapes": files | {"../../out": b""}}.get(fault, files)
    archive = packed(tmp_path / "backup.tar.gz", **files)
    if fault == "cut":
        archive.write_bytes(archive.read_bytes()[:-6])
    said = bridge.cli("restore", archive, check=False).stderr
    assert ("newer Hawser" if fault == "newer" else "not a whole Hawser backup") in said
    assert "lease_sec" in (bridge.home / "config.yaml").read_text()


def test_redis_data_of_a_newer_format_is_refused(new_bridge):
    bridge = new_bridge().start()
    with redis.Redis.from_url(bridge.redis_url, protocol=2) as client:
        client.set("hawser:format", 2)
    bridge.stop()
    done = bridge.cli("up", check=False)
    assert done.returncode == 1 and "format 2, from a newer Hawser" in done.stderr
