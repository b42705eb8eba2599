"""Each store lies on a small disk of its own, which is then filled."""

import errno
import json
import os
import re
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from services.lib.net.gateway_client import is_healthy
from tests.support.bridge import Bridge
from tests.support.faults import on_disk, refusal, works_again
from tests.support.system import wait_until

pytestmark = pytest.mark.serial

HOME, AUDIT, REDIS, OUTPUT = DISKS = (".", "audit", "redis", "shell/output")
PAGE = "x" * 8000  # More than what is left in a file's last block.


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    if os.geteuid():
        pytest.skip("needs root, to mount a tmpfs")
    bridge = Bridge(tmp_path_factory.mktemp("bridge"))
    with ExitStack() as stack:
        for name in DISKS:
            (disk := bridge.home / name).mkdir(parents=True, exist_ok=True)
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
        stack.callback(bridge.stop)
        yield bridge.start()


@contextmanager
def full(bridge, *disks):
    fillers = [bridge.home / disk / "filler" for disk in disks]
    try:
        for filler in fillers:
            with filler.open("wb", buffering=0) as file, pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
                while True:
                    file.write(bytes(1 << 20))
        yield
    finally:
        for filler in fillers:
            filler.unlink()


def test_records_wait_for_the_audit_disk(bridge):
    with full(bridge, AUDIT):
        for number in range(5):
            assert not bridge.call("write_file", path=f"waited-{number}", content=PAGE).failed
        wait_until(lambda: "wait in Redis" in bridge.log())
        assert "waited-4" in bridge.cli("audit", "search", "waited-4").stdout
    wait_until(lambda: "waited-4" in json.dumps(on_disk(bridge, kind="call")))
    paths = [record["args"]["path"] for record in on_disk(bridge, kind="call", tool="write_file")]
    assert [path for path in paths if "waited" in path] == [f"waited-{number}" for number in range(5)]
    assert bridge.json("audit", "verify")["ok"]


def test_output_that_finds_no_room_is_declared_lost(bridge):
    with full(bridge, OUTPUT):
        result = bridge.call("local_shell", command="seq 100000")
    assert not result.failed and "100000" in result and "disk is full" in result
    job = re.search(r"job_\w+", bridge.call("local_shell", command="seq 100000"))[0]
    assert "99999\n" in bridge.call("get_job", id=job, offset=-100)


def test_a_change_that_could_not_be_undone_is_not_made(bridge):
    (precious := bridge.root / "precious").write_bytes(before := os.urandom(6 << 20))
    with full(bridge, HOME):
        for tool, arguments in (
            ("write_file", {"path": "precious", "content": "gone"}),
            ("local_shell", {"command": "echo gone > precious"}),
        ):
            result = bridge.call(tool, **arguments)
            assert result.failed and "Free some disk" in result, result
        assert precious.read_bytes() == before
        assert "precious" in bridge.call("list_files")
    assert not bridge.call("local_shell", command="echo gone > precious").failed
    assert not bridge.call("undo_change").failed
    assert precious.read_bytes() == before


@pytest.mark.parametrize("disks", [[REDIS], DISKS], ids=["redis", "all"])
def test_without_room_for_its_record_no_call_runs(bridge, disks):
    mark = f"unrecorded-{len(disks)}"
    task = re.search(r"T\d+", bridge.call("delegate_task", instruction=f"before {mark}"))[0]
    with full(bridge, *disks):
        assert "Redis" in refusal(bridge, "write_file", path=mark, content=PAGE)
        assert not is_healthy(bridge.url)
        if disks == DISKS:
            bridge.kill("audit", "gateway", "machine")
    works_again(bridge)
    assert not (bridge.root / mark).exists()
    assert f"before {mark}" in bridge.call("get_tasks", id=task)
