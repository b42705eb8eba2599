"""Dispatch and approvals on a real Redis, by a clock that only the test moves."""

import asyncio
import json
import re
import time
from contextlib import asynccontextmanager

import msgspec
import pytest

from bus_schema.approvals import Approve, ListApprovals
from bus_schema.calls import Text
from bus_schema.mcp import McpRequest
from bus_schema.streams import GATEWAY
from services.gateway.calls.clock import Clock
from services.gateway.calls.context import Gateway
from services.gateway.calls.dispatch import BECOMES_JOB_SEC, NO_OUTCOME, SLACK_SEC, Client, call_server, call_tool
from services.gateway.tools import jobs
from services.lib.bus import serve_toolbox
from services.lib.config.live import LiveSettings
from services.lib.jobs import find_job
from services.lib.tools import NotFound, Part, Toolbox, bind
from tests.gateway.calls.conftest import Errands, errand
from tests.support.redis_server import RedisServer
from tests.support.system import eventually


class ManualClock(Clock):
    def __init__(self):
        self._start = int(time.time())
        self._elapsed = 0
        self._timeouts = {}

    def now(self):
        return self._start + self._elapsed

    def monotonic(self):
        return self._elapsed

    @asynccontextmanager
    async def timeout(self, seconds):
        async with asyncio.timeout(None) as timeout:
            self._timeouts[timeout] = None if seconds is None else self._elapsed + seconds
            self.move_to(self._elapsed)
            try:
                yield timeout
            finally:
                self._timeouts.pop(timeout, None)

    def move_to(self, elapsed):
        self._elapsed = elapsed
        for timeout, due in list(self._timeouts.items()):
            if due is not None and due <= elapsed:
                del self._timeouts[timeout]
                timeout.reschedule(0)

    async def awaited(self, elapsed):
        """Returns once something waits for that very moment."""
        await eventually(lambda: elapsed in self._timeouts.values())

    async def reach(self, elapsed):
        await self.awaited(elapsed)
        self.move_to(elapsed)


class World:
    """A gateway without its HTTP side, and a worker that runs errands."""

    def __init__(self, server, gateway, errands):
        self.redis = server.client
        self.gateway = gateway
        self.clock = gateway.clock
        self.errands = errands
        self.patience = gateway.settings.now.gateway.patience_sec
        self.approval_sec = gateway.settings.now.approvals.timeout_sec

    def call(self, tool="errand", **args):
        return asyncio.create_task(call_tool(self.gateway, self.gateway.keys.own, tool, args, Client()))

    def records(self, kind):
        found = [json.loads(fields[b"record"]) for _, fields in self.redis.xrange("hawser:audit")]
        return [record for record in found if record["kind"] == kind]

    async def approvals(self):
        return await self.gateway.bus.call(GATEWAY, ListApprovals())

    async def next_request(self):
        async def waiting():
            return (await self.approvals()).waiting

        (request,) = await eventually(waiting)
        return request


@pytest.fixture
async def world(tmp_path):
    async def never_answer(request, call):
        await asyncio.Future()

    server = RedisServer(tmp_path).start()
    errands = Errands()
    toolbox = Toolbox()
    toolbox.put("errands", Part(bind(errands, errand)))
    toolbox.on(McpRequest, never_answer)
    try:
        async with server.bus(GATEWAY) as bus:
            gateway = await Gateway(bus, LiveSettings(), ManualClock()).open()
            jobs.install(gateway)
            bus.spawn(serve_toolbox(bus, GATEWAY, gateway.toolbox))
            bus.spawn(serve_toolbox(bus, "errands", toolbox, atomic=False))
            await eventually(lambda: {"errand", "get_job"} <= gateway.router.tools.keys())
            yield World(server, gateway, errands)
    finally:
        server.kill()


async def test_a_quick_call_leaves_no_job(world):
    assert await world.call(name="quick") == Text("ran quick")
    assert not world.redis.keys("hawser:job*")


async def test_a_call_gets_a_job_id_when_patience_runs_out_and_no_sooner(world):
    calling = world.call(name="slow", hold=True)
    await world.clock.reach(BECOMES_JOB_SEC)
    await world.clock.awaited(world.patience)
    assert len(world.redis.keys("hawser:job:*")) == 1 and not calling.done()
    world.clock.move_to(world.patience)
    job = re.match(r"(job_\w+) is still running", (await calling).text)[1]
    world.errands.released.add("slow")
    assert await world.call("get_job", id=job) == Text("ran slow")
    assert world.errands.ran == ["slow"]


async def test_no_id_is_handed_out_for_a_job_that_could_not_be_stored(world):
    calling = world.call(name="unstored", hold=True)
    await eventually(lambda: world.errands.ran)
    world.redis.config_set("maxmemory", 1)
    await world.clock.reach(BECOMES_JOB_SEC)
    await world.clock.reach(world.patience)
    assert await world.call(name="later") != NO_OUTCOME  # A round trip, in which a wrong answer would have come.
    world.clock.move_to(world.patience + SLACK_SEC)
    assert await calling == NO_OUTCOME
    world.errands.released.add("unstored")


async def test_a_reply_that_comes_just_before_the_jobs_record_is_not_lost(world, monkeypatch):
    bus = world.gateway.bus
    unheard = []
    calling = world.call(name="close", hold=True)
    await world.clock.awaited(BECOMES_JOB_SEC)
    monkeypatch.setattr(bus, "_receive", unheard.append)
    world.errands.released.add("close")
    (result,) = await eventually(lambda: world.records("result"))
    world.clock.move_to(world.patience)
    await eventually(lambda: any(b"JobStored" in data for data in unheard))
    monkeypatch.delattr(bus, "_receive")
    for data in unheard:
        bus._receive(data)
    assert await calling == Text("ran close")

    async def stored_reply():
        return (await find_job(bus, result["call"]))[1]

    assert await eventually(stored_reply) == Text("ran close")


async def test_a_servers_request_is_stopped_when_patience_runs_out(world):
    key = world.gateway.keys.own
    asking = asyncio.create_task(call_server(world.gateway, key, "errands", McpRequest("prompts/get"), Client()))
    await world.clock.reach(world.patience)
    assert "did not answer" in (await asking).message
    (result,) = await eventually(lambda: world.records("result"))
    assert result["outcome"] == "stopped" and not world.redis.keys("hawser:job*")


async def test_an_ended_key_reaches_no_server(world):
    key = msgspec.structs.replace(world.gateway.keys.own, id="k_ended", expires=1)
    refusal = await call_server(world.gateway, key, "errands", McpRequest("prompts/get"), Client())
    assert refusal.code == "refused"
    assert [each["tool"] for each in world.records("refusal")] == ["prompts/get"] and not world.records("call")


async def test_a_request_waits_until_its_time_is_over_and_is_then_denied(world):
    world.redis.hset("hawser:gateway:approvals", "unreadable", b"\xc1")
    calling = world.call(name="risky", ask="risk", request_id="r1")
    request = await world.next_request()
    world.clock.move_to(world.patience)
    assert f"hawser approve {request.id}" in (await calling).text
    world.clock.move_to(world.approval_sec - 1)
    assert await world.next_request() == request
    await world.clock.reach(world.approval_sec)
    assert "the owner did not answer" in (await world.call("get_job", id=request.call)).message
    with pytest.raises(NotFound):
        await world.gateway.bus.call(GATEWAY, Approve(request.id))
    assert [each["outcome"] for each in world.records("approval")] == ["asked", "expired"] and not world.errands.ran


async def test_an_allowance_holds_until_its_last_second(world):
    first = world.call(name="first", ask="tidy")
    await world.gateway.bus.call(GATEWAY, Approve((await world.next_request()).id, for_sec=3600))
    assert await first == Text("ran first")
    world.clock.move_to(3599)
    assert await world.call(name="second", ask="tidy") == Text("ran second")
    await world.clock.reach(3600)
    third = world.call(name="third", ask="tidy")
    assert (await world.next_request()).preview == "run third"
    await eventually(lambda: not world.redis.exists("hawser:gateway:allowances"))
    assert world.errands.ran == ["first", "second"]
    third.cancel()
