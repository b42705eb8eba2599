import subprocess

import httpx2
import pytest

from services.lib.net.gateway_client import is_healthy
from tests.support.bridge import HAWSER
from tests.support.system import free_port, wait_until


@pytest.fixture
def http(bridge):
    with httpx2.Client(base_url=bridge.url, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def replica(bridge):
    """A client of a second gateway, with a home of its own, on the same Redis. It sends the first one's Host."""
    port = free_port()
    env = {"HAWSER_HOME": str(bridge.base / "replica"), "HAWSER_GATEWAY__PORT": str(port)}
    process = subprocess.Popen(
        [HAWSER, "worker", "gateway"], cwd=bridge.root, env=bridge.env | env | {"HAWSER_REDIS_URL": bridge.redis_url}
    )
    url, host = f"http://127.0.0.1:{port}", {"host": f"127.0.0.1:{bridge.port}"}
    try:
        wait_until(lambda: is_healthy(url), 90)
        with httpx2.Client(base_url=url, headers=host, trust_env=False, timeout=60) as client:
            yield client
    finally:
        process.terminate()
        process.wait(30)
