"""A Redis that is full, torn or fed garbage, under a whole bridge."""

import asyncio

import msgspec
import pytest
import redis

from bus_schema.base import OWNER
from bus_schema.calls import Describe
from bus_schema.codec import encode
from services.lib.bus import BusDown
from tests.support.faults import on_disk, refusal, stopped, works_again
from tests.support.system import eventually, wait_until

pytestmark = pytest.mark.serial

SETTINGS = {"redis_max_mb": 32}
AN_HOUR = 36_000  # calls, at ten a second


async def record(bus, tool, numbers, detail=""):
    step = bus.step()
    for number in numbers:
        step.record("call", tool=tool, call=str(number), detail=detail)
        step.record("result", tool=tool, call=str(number), outcome="ok")
    await bus.commit(step)


@pytest.mark.parametrize(
    "torn",
    [b"*1\r\n$5\r\nMULTI\r\n*2\r\n$3\r\nDEL\r\n$12\r\nhawser:audit\r\n*3\r\n$3\r\nSE", b"*2\r\n$3\r\nDE" + bytes(5000)],
    ids=["cut short", "zeros after a power cut"],
)
def test_torn_last_lines_cost_nothing_that_was_acknowledged(bridge, torn):
    text = f"before the tear of {len(torn)}"
    bridge.call("delegate_task", instruction=text)
    wait_until(lambda: text in str(on_disk(bridge, tool="delegate_task")))
    mended = len(on_disk(bridge, outcome="mended"))
    bridge.stop()
    with max((bridge.home / "redis" / "appendonlydir").glob("*.incr.aof")).open("ab") as file:
        file.write(torn)
    with max((bridge.home / "audit").glob("audit-*")).open("ab") as file:
        file.write(b'{"seq":99999,"prev":"' + torn[-2:])
    bridge.start()
    assert text in bridge.call("get_tasks")
    wait_until(lambda: "mended" in bridge.cli("audit", "search", "--kind", "audit").stdout)
    works_again(bridge)
    assert len(on_disk(bridge, outcome="mended")) == mended + 1
    assert not on_disk(bridge, outcome="stream_lost")


async def test_garbage_and_newer_entries_stop_no_worker(bridge):
    workers = bridge.json("status")["workers"]
    targets = ("gateway", "shell_hub", "task_board", "mcp_proxy", "audit", "machine:local")
    async with bridge.bus() as bus:
        for target in targets:
            newer = msgspec.structs.replace(bus.envelope(target, Describe(), OWNER, 30), version=99)
            with bus.expecting(newer) as reply:
                for data in (b"", b"\xc1junk", b"\x91" * 100_000, encode(newer)):
                    for stream in (bus.streams.calls(target), bus.streams.events):
                        await bus.read("XADD", stream, "*", "m", data)
                assert "version 99" in (await asyncio.wait_for(reply, 30)).message
    await eventually(lambda: len(on_disk(bridge, kind="rejected")) == 4 * len(targets))
    works_again(bridge)
    assert bridge.json("status")["workers"] == workers


async def test_an_hour_of_traffic_waits_for_the_audit_worker(bridge):
    async with bridge.bus() as bus:
        with stopped(bridge, "audit"):
            for first in range(0, AN_HOUR, 1000):
                await record(bus, "hour", range(first, first + 1000))
            assert not bridge.call("list_files").failed
        await eventually(lambda: _is_trimmed(bus), 90)
    works_again(bridge)
    assert [int(each["call"]) for each in on_disk(bridge, kind="result", tool="hour")] == list(range(AN_HOUR))


async def _is_trimmed(bus):
    return await bus.read("XLEN", bus.streams.audit) < 11_000


async def test_records_that_fill_redis_stop_calls_until_they_are_on_disk(bridge):
    taken = 0
    async with bridge.bus() as bus:
        with stopped(bridge, "audit"):
            with pytest.raises(BusDown, match="maxmemory"):
                while True:
                    await record(bus, "heavy", range(taken, taken + 200), "word " * 1500)
                    taken += 200
            await bus.read("CONFIG", "SET", "maxmemory", "26mb")  # Or freed buffers would let a small call in.
            assert "Redis" in refusal(bridge, "write_file", path="unrecorded", content="x")
    with redis.Redis.from_url(bridge.redis_url, protocol=2) as client:
        wait_until(lambda: client.info("memory")["used_memory"] < 24 << 20, explain=bridge.log)
    works_again(bridge)
    assert not (bridge.root / "unrecorded").exists()
    assert len(on_disk(bridge, kind="call", tool="heavy")) == taken
