"""The board's process in a bridge: its maintenance, restarts, the switch and the stored format."""

import asyncio

import redis

from bus_schema.board import BOARD
from bus_schema.keys import KeysUsed
from services.task_board.storage.store import FORMAT
from tests.support.system import wait_until

SETTINGS = {"board": {"lease_sec": 0.05}}


def test_the_worker_ends_leases_by_itself_and_records_it(bridge, member):
    boss, careless = member(), member()
    id = boss.delegate()
    careless("take_task")
    assert boss.until(id, "open")["lapsed"] == [careless.name]
    assert any(each["detail"].startswith(f"{id}:") for each in bridge.records(kind="board", outcome="lapsed"))


async def test_the_gateway_reports_the_calls_that_renew_by_key(bridge, member):
    busy = await asyncio.to_thread(member)
    events = asyncio.Queue()
    async with bridge.bus() as bus:
        bus.on(KeysUsed, events.put_nowait)
        await asyncio.to_thread(busy, "get_status")
        while not set((await events.get()).targets.get(busy.id, ())) - {BOARD}:
            pass


def test_a_wait_outlives_the_worker(bridge, member):
    boss, patient = member(), member()
    waiting = patient.waiting()
    bridge.kill("task_board")
    boss("send_message", to=patient.name, text="still there?")
    assert "still there?" in waiting.result()


def test_a_board_that_is_off_offers_nothing_and_keeps_its_tasks(bridge, owner):
    id = owner.delegate()
    bridge.configure({"board": {"enabled": False}})
    wait_until(lambda: "take_task" not in bridge.tools())
    assert "board.enabled" in bridge.cli("board", check=False).stderr
    bridge.configure({"board": {"enabled": True}})
    wait_until(lambda: "take_task" in bridge.tools())
    assert owner.task(id)["status"] == "open"


def test_a_newer_format_is_refused(bridge, owner):
    owner.delegate()
    with redis.Redis.from_url(bridge.redis_url, protocol=2) as client:
        head = client.set("hawser:task_board:head", f'{{"format": {FORMAT + 1}}}', get=True)
        assert "Upgrade Hawser" in owner.refused("delegate_task", instruction="x")
        client.set("hawser:task_board:head", head)
