import resource

import psutil
import pytest

from tests.support.bridge import Bridge

ROOM = 512 << 20
"""How much more memory than at its start a worker may take."""


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    """Its workers fail past a cap on memory, and none may have been started again by the end."""
    bridge = Bridge(tmp_path_factory.mktemp("bridge"), {"search": {"enabled": False}, "gateway": {"patience_sec": 20}})
    try:
        workers = bridge.start().json("status")["workers"]
        for process in (psutil.Process(each["pid"]) for each in workers if each["name"] not in ("launcher", "redis")):
            process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + ROOM, resource.RLIM_INFINITY))
        yield bridge
        assert bridge.json("status")["workers"] == workers
    finally:
        bridge.stop()
