"""Leases, on a real Redis and a clock that only the test moves."""

import asyncio
import itertools
import sys
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from bus_schema.base import OWNER, Caller
from bus_schema.board import BOARD
from bus_schema.calls import Resync, ToolCall
from bus_schema.keys import KeysUsed
from services.lib.bus import serve_toolbox
from services.lib.config.live import LiveSettings
from services.lib.tools import Refused
from services.task_board.api.maintenance import GRACE_SEC, Maintenance
from services.task_board.storage.board import Board
from services.task_board.worker import build_toolbox
from tests.support.redis_server import RedisServer

LEASE_SEC = 50
_prefixes = itertools.count()


class Clock:
    """Stands in for the `time` module. It is far behind the real time, so that no call seems to come from its past."""

    now = 1_000_000

    def time(self):
        return self.now

    monotonic = time


class BoardWorker:
    """A board whose maintenance runs only when the test lets time pass."""

    def __init__(self, bus, clock):
        self.bus = bus
        self.clock = clock
        self.board = Board(bus, LiveSettings({"board": {"lease_sec": LEASE_SEC}}))
        self.maintenance = Maintenance(self.board)
        bus.supervise(serve_toolbox(bus, BOARD, build_toolbox(self.board)))

    async def call(self, who, tool, **args):
        caller = OWNER if who == "owner" else Caller(f"k_{who}", who, ("board",))
        return await self.bus.call(BOARD, ToolCall(tool, args), caller, 60)

    async def claim(self, who, **args):
        await self.call("boss", "delegate_task", instruction="x")
        return (await self.call(who, "take_task", **args)).task.id

    async def after(self, seconds, id):
        """Lets time pass, and returns the task's status then."""
        self.clock.now += seconds
        await self.maintenance.tick()
        return (await self.board.store.task(id)).status

    @asynccontextmanager
    async def hearing(self, kind):
        heard = asyncio.Event()
        self.bus.on(kind, lambda _: heard.set())
        yield
        await heard.wait()

    async def holding_open(self, id, who, tool, /, **args):
        """Starts a call that waits, and returns once the board counts it as a sign of life."""
        self.clock.now += 1
        waiting = asyncio.create_task(self.call(who, tool, timeout_sec=600, **args))
        while await self.board.presence.lease_end(await self.board.store.task(id)) < self.clock.now + LEASE_SEC:
            assert not waiting.done(), waiting.result()
        return waiting


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis")).start()
    yield server
    server.kill()


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for name, module in list(sys.modules.items()):
        if name.startswith("services.task_board.") and hasattr(module, "time"):
            monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
async def worker(redis, clock):
    bus = redis.bus(BOARD, f"leases{next(_prefixes)}")
    started = asyncio.Future()

    async def serve():
        async with bus:
            started.set_result(BoardWorker(bus, clock))
            await asyncio.Future()

    serving = asyncio.create_task(serve())
    yield await started
    assert serving.cancel(), serving.result()
    await asyncio.wait([serving])


async def test_a_lapsed_claim_goes_to_another_with_its_notes(worker):
    id = await worker.claim("shared", agent="a")
    await worker.call("shared", "update_task", id=id, note="half way", agent="a")
    assert await worker.after(LEASE_SEC - 1, id) == "running"
    await worker.call("shared", "get_tasks", agent="b")  # Another name of the same key renews nothing.
    assert await worker.after(1, id) == "open"

    assert "Note by a:\n| half way" in (await worker.call("shared", "take_task", agent="b")).text
    with pytest.raises(Refused, match=rf"^Your claim on {id} lapsed, and it is now held by b\. Leave it\.$"):
        await worker.call("shared", "update_task", id=id, status="done", result="stale", agent="a")
    await worker.call("shared", "update_task", id=id, status="done", result="fresh", agent="b")
    with pytest.raises(Refused, match="lapsed"):
        await worker.call("shared", "update_task", id=id, status="done", result="stale", agent="a")
    assert (await worker.board.store.texts(id)).result == "fresh"


async def test_a_task_that_is_abandoned_three_times_fails(worker):
    id = (await worker.call("boss", "delegate_task", instruction="x")).task.id
    for status in ("open", "open", "failed"):
        await worker.call("careless", "take_task")
        assert await worker.after(LEASE_SEC, id) == status
    report = await worker.call("boss", "read_messages")
    assert report.text == f"{id} is failed, says board:\n| It was abandoned 3 times."


async def test_a_call_to_the_board_renews_a_lease(worker):
    id = await worker.claim("ann")
    for _ in range(3):
        assert await worker.after(LEASE_SEC - 1, id) == "running"
        assert f"lease {LEASE_SEC} s" in (await worker.call("ann", "get_tasks")).text
    assert await worker.after(LEASE_SEC - 1, id) == "running"
    assert await worker.after(1, id) == "open"


@pytest.mark.parametrize(("target", "status"), [("machine:local", "running"), (BOARD, "open")])
async def test_a_call_to_another_worker_renews_by_key(worker, target, status):
    id = await worker.claim("ann")
    await worker.after(LEASE_SEC - 1, id)
    async with worker.hearing(KeysUsed):
        step = worker.bus.step()
        step.publish(KeysUsed(("k_ann",), {"k_ann": (target,)}))
        await worker.bus.commit(step)
    assert await worker.after(LEASE_SEC - 1, id) == status
    assert await worker.after(1, id) == "open"


async def test_an_open_wait_keeps_a_claim(worker):
    id = await worker.claim("ann")
    waiting = await worker.holding_open(id, "ann", "wait_for_work")
    assert await worker.after(3 * LEASE_SEC, id) == "running"
    await worker.call("boss", "send_message", to="ann", text="still there?")
    assert "still there?" in (await waiting).text
    assert await worker.after(LEASE_SEC, id) == "open"


@pytest.mark.parametrize("watches", [True, False])
async def test_only_its_watch_keeps_a_claim_of_hawser_work(worker, watches):
    await worker.call("owner", "delegate_task", instruction="x")
    id = (await worker.call("owner", "work_take", agent="sh")).id
    if watches:
        watch = await worker.holding_open(id, "owner", "work_watch", agent="sh", id=id, claim=1)
        assert await worker.after(3 * LEASE_SEC, id) == "running"
        await worker.call("owner", "update_task", id=id, status="cancelled")
        with pytest.raises(Refused, match="This claim has ended"):
            await watch
    else:
        await worker.after(LEASE_SEC - 1, id)
        await worker.call("owner", "get_tasks", agent="sh")
        assert await worker.after(1, id) == "open"


async def assert_holders_get_their_grace(worker, returning, gone):
    assert await worker.after(GRACE_SEC - 1, gone) == "running"
    await worker.call("ann", "get_tasks")
    assert await worker.after(1, gone) == "open"
    assert await worker.after(LEASE_SEC - 2, returning) == "running"


async def test_a_lease_outlasts_a_pause(worker, redis):
    returning, gone = await worker.claim("ann"), await worker.claim("bob")
    pause = f"{worker.bus.streams.prefix}:halt:*"
    redis.client.set(pause, "the owner paused the bridge")
    assert await worker.after(10 * LEASE_SEC, gone) == "running"
    redis.client.delete(pause)
    await assert_holders_get_their_grace(worker, returning, gone)


async def test_a_lease_outlasts_a_board_that_is_off(worker):
    returning, gone = await worker.claim("ann"), await worker.claim("bob")
    settings = worker.board.settings
    on = settings.now
    settings.now = replace(on, board=replace(on.board, enabled=False))
    assert await worker.after(10 * LEASE_SEC, gone) == "running"
    settings.now = on
    await assert_holders_get_their_grace(worker, returning, gone)


async def test_a_lease_outlasts_a_restart_of_redis(worker, redis):
    returning, gone = await worker.claim("ann"), await worker.claim("bob")
    async with worker.hearing(Resync):
        redis.kill()
        worker.clock.now += 10 * LEASE_SEC
        await asyncio.to_thread(redis.start)
    await assert_holders_get_their_grace(worker, returning, gone)


async def test_a_lease_outlasts_a_redis_that_refuses_writes(worker, redis):
    returning, gone = await worker.claim("ann"), await worker.claim("bob")
    redis.client.config_set("min-replicas-to-write", 1)
    try:
        assert await worker.after(10 * LEASE_SEC, gone) == "running"
    finally:
        redis.client.config_set("min-replicas-to-write", 0)
    await assert_holders_get_their_grace(worker, returning, gone)


async def test_a_lease_outlasts_a_restart_of_the_worker(worker):
    returning, gone = await worker.claim("ann"), await worker.claim("bob")
    worker.clock.now += 10 * LEASE_SEC
    worker.maintenance = Maintenance(worker.board)
    await assert_holders_get_their_grace(worker, returning, gone)
