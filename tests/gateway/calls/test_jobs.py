import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.system import eventually, wait_until

SETTINGS = {"gateway": {"patience_sec": 2}}


def job_in(text):
    return re.search(r"job_\w+", text)[0]


def result_of(bridge, job, key=None):
    return bridge.call("get_job", key, id=job, timeout_sec=60)


def test_a_slow_call_becomes_a_job_that_outlives_gateway_and_redis(bridge, errands):
    handed = bridge.call("errand", name="slow", hold=True)
    assert "still running" in handed and not handed.failed
    bridge.kill("gateway", "redis")
    bridge.wait_healthy()
    assert "still running" in bridge.call("get_job", id=job_in(handed), timeout_sec=0)
    assert f"{job_in(handed)} is still running" in bridge.call("get_job")
    errands.released.add("slow")
    assert result_of(bridge, job_in(handed)) == "ran slow"
    assert errands.ran.count("slow") == 1


def test_a_job_belongs_to_its_key(bridge, errands):
    job, other = job_in(bridge.call("errand", name="mine", hold=True, background=True)), bridge.key()["key"]
    for tool in ("get_job", "stop_job"):
        assert "has no job" in bridge.call(tool, other, id=job)
    wait_until(lambda: "mine" in errands.ran)
    bridge.call("stop_job", id=job)
    assert "Stopped: stop_job was called" in result_of(bridge, job)
    assert "mine" in errands.stopped


def test_a_request_id_runs_once_for_each_key(bridge, errands):
    def once(key=None):
        said = bridge.call("errand", key, name="once", request_id="r1")
        return result_of(bridge, job_in(said), key) if "job_" in said else said

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(once, [None] * 8)) == {"ran once"}
    assert errands.ran.count("once") == 1
    assert "used for a different call" in bridge.call("errand", name="other", request_id="r1")
    assert (once(bridge.key()["key"]), errands.ran.count("once")) == ("ran once", 2)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_clients_cancellation_stops_the_call(new_patience, bridge, errands, mode):
    async with bridge.client(mode=mode) as client:
        calling = asyncio.create_task(client.call_tool("errand", {"name": mode, "hold": True}))
        await eventually(lambda: mode in errands.ran)
        calling.cancel()
        await eventually(lambda: mode in errands.stopped)
        # This also lets the cancelled call's answer in first: the SDK raises on one that arrives while it closes.
        assert not (await client.call_tool("errand", {"name": f"after {mode}"})).is_error


@pytest.fixture
def new_patience(bridge):
    bridge.configure({"gateway": {"patience_sec": 60}})
    bridge.kill("gateway")
    bridge.wait_healthy()
    yield
    bridge.configure(SETTINGS)


def test_pause_stops_what_runs_and_outlasts_a_restart(bridge, errands):
    job = job_in(bridge.call("errand", name="paused", hold=True, background=True))
    wait_until(lambda: "paused" in errands.ran)
    bridge.cli("pause")
    wait_until(lambda: "paused" in errands.stopped)
    bridge.kill("gateway")
    bridge.wait_healthy()
    assert "paused this bridge" in bridge.call("errand", name="meanwhile")
    bridge.cli("resume")
    assert "the owner paused" in result_of(bridge, job)
    assert "meanwhile" not in errands.ran
