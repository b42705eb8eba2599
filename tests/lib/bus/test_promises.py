"""Promises 1 to 4, each with something really broken."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager, suppress

import msgspec
import pytest

from bus_schema.base import OWNER, Caller, Envelope
from bus_schema.calls import Describe, Resync, Text, ToolCall
from bus_schema.codec import decode_envelope, encode
from services.lib.bus import Bus, Catalogue, serve_toolbox
from services.lib.bus.locks import take_turns
from services.lib.bus.serving import ABANDONED_MS, RENEW_SEC, is_served
from services.lib.jobs import find_job, make_job, recent_jobs
from services.lib.tools import Failed, NotStarted, OutcomeUnknown, Refused
from tests.lib.bus import worker
from tests.support.system import eventually

OWN_KEYS = ["counter"]

AGENT = Caller("k_1", "agent", ("read", "write"))


def records(server, kind):
    found = [json.loads(fields[b"record"]) for _, fields in server.client.xrange("hawser:audit")]
    return [record for record in found if record["kind"] == kind]


@asynccontextmanager
async def serving(server, note=lambda name: None):
    async with server.bus("worker") as bus:
        bus.spawn(serve_toolbox(bus, "worker", worker.toolbox(note)))
        yield bus


async def queued_call(server):
    ((_, fields),) = await eventually(lambda: server.client.xrange("hawser:calls:worker"))
    return decode_envelope(fields[b"m"])


def call(bus, tool, timeout=60, **args):
    return asyncio.ensure_future(bus.call("worker", ToolCall(tool, args), AGENT, timeout))


async def test_a_call_is_recorded_before_it_runs_and_leaves_nothing_behind(server):
    seen = []
    async with server.bus() as bus, serving(server, lambda _: seen.extend(records(server, "call"))):
        assert (await call(bus, "act", name="a")).text == "did a"
    assert [(each["tool"], each["args"], each["key"]) for each in seen] == [("act", {"name": "a"}, "k_1")]
    (result,) = records(server, "result")
    assert (result["call"], result["outcome"], result["detail"]) == (seen[0]["call"], "ok", "did a")
    assert server.client.xlen("hawser:calls:worker") == 0
    left = {key.decode().removeprefix("hawser:") for key in server.client.keys()}  # noqa: SIM118
    assert left == {"audit", "calls:worker", "catalogue", "events", "format"}


async def test_a_full_redis_refuses_new_calls_but_takes_the_results_of_running_ones(server):
    ran = []

    def fill_during_the_first(name):
        server.client.config_set("maxmemory", 0 if ran else 1)
        ran.append(name)

    async with server.bus() as bus, serving(server, fill_during_the_first):
        running = call(bus, "act", name="early")
        await eventually(lambda: ran)
        with pytest.raises(NotStarted, match="maxmemory"):
            await call(bus, "act", name="late")
        assert (await running).text == "did early"
        server.client.config_set("maxmemory", 0)
        await call(bus, "act", name="after")
    assert ran == ["early", "after"] == [each["args"]["name"] for each in records(server, "call")]


async def test_a_dead_workers_change_is_not_repeated_but_its_read_is(server, tmp_path):
    log = tmp_path / "ran"
    log.touch()
    start = [sys.executable, worker.__file__, server.url, log]
    async with server.bus() as bus:
        change, read = call(bus, "act", name="change", seconds=99), call(bus, "look", name="read", seconds=99)
        with subprocess.Popen(start) as first:
            await eventually(lambda: len(log.read_text().split()) == 2)
            first.kill()
        with subprocess.Popen(start) as second:
            try:
                with pytest.raises(OutcomeUnknown):
                    await change
                assert (await read).text == "saw read"
            finally:
                second.kill()
    assert sorted(log.read_text().split()) == ["change", "read", "read"]
    assert sorted(each["outcome"] for each in records(server, "result")) == ["ok", "unknown"]


async def test_a_frozen_worker_that_wakes_cannot_answer_a_second_time(server, tmp_path):
    log = tmp_path / "ran"
    log.touch()
    async with server.bus() as bus:
        with subprocess.Popen([sys.executable, worker.__file__, server.url, log]) as frozen:
            try:
                read = call(bus, "look", name="read", seconds=2)
                await eventually(log.read_text)
                frozen.send_signal(signal.SIGSTOP)
                async with serving(server):
                    await read
                frozen.send_signal(signal.SIGCONT)
                await call(bus, "act", name="later", seconds=0.1)
            finally:
                frozen.kill()
    assert [each["tool"] for each in records(server, "result")] == ["look", "act"]


async def test_a_call_that_arrives_as_its_worker_leaves_is_run(server):
    ran, clients = [], server.client.client_list
    async with server.bus() as bus, server.bus("worker") as leaving:
        work = leaving.spawn(serve_toolbox(leaving, "worker", worker.toolbox(ran.append), atomic=False))
        await call(bus, "act", name="first")
        await eventually(lambda: any(each["cmd"] == "xreadgroup" and "b" in each["flags"] for each in clients()))
        last = bus.envelope("worker", ToolCall("act", {"name": "last"}), AGENT, 60)
        with bus.expecting(last) as reply:
            server.client.xadd("hawser:calls:worker", {"m": encode(last)})  # Blocks the loop, so it stays unread.
            work.cancel()
            assert await asyncio.wait_for(reply, 30) == Text("did last")
    assert ran == ["first", "last"]


async def test_a_slow_call_stays_with_its_living_worker(server, monkeypatch):
    assert 2 * RENEW_SEC < ABANDONED_MS / 1000  # The first renewal may come at the second round.
    monkeypatch.setattr(
        "services.lib.bus.serving.RENEW_SEC", 0.1
    )  # So that a stall of this process is not taken for death.
    ran = []
    async with server.bus() as bus, serving(server, ran.append), serving(server, ran.append):
        await call(bus, "act", name="slow", seconds=5)
    assert ran == ["slow"]


async def test_steps_apply_once_across_two_workers_and_kills_of_redis(server):
    async with server.bus() as bus, serving(server), serving(server):
        answers = []

        async def client():
            for _ in range(40):
                answers.append(int((await call(bus, "count")).text))

        clients = asyncio.gather(*(client() for _ in range(4)))
        for done in (30, 90):
            await eventually(lambda done=done: len(answers) >= done)
            server.kill()
            await asyncio.to_thread(server.start)
        await clients
    assert sorted(answers) == list(range(1, 161))
    assert len(records(server, "call")) == len(records(server, "result")) == 160


async def test_a_step_whose_answer_is_lost_is_not_applied_again(server):
    path, losses = server.client.connection_pool.connection_kwargs["path"], [1]

    async def relay(near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_unix_connection(path)

        async def forward():
            while data := await near_reader.read(65536):
                far_writer.write(data)

        forwarding = asyncio.create_task(forward())
        with suppress(OSError):
            while (data := await far_reader.read(65536)) and not (b"applied" in data and losses and losses.pop()):
                near_writer.write(data)
        forwarding.cancel()
        near_writer.close()
        far_writer.close()

    listener = await asyncio.start_server(relay, sock=socket.create_server(("127.0.0.1", 0)))
    url = f"redis://{server.url.split('//')[1].split('@')[0]}@127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    async with Bus(url, "hawser", "test") as bus:
        step = bus.step()
        step.write("INCR", "counter")
        assert await bus.commit(step)
    listener.close()
    assert (losses, server.client.get("counter")) == ([], b"1")


async def test_a_failure_drops_what_its_handler_staged(server):
    async with server.bus() as bus, serving(server):
        with pytest.raises(Refused):
            await call(bus, "count", name="fail")
    assert server.client.get("counter") is None


async def test_a_call_past_its_deadline_never_starts(server):
    ran = []
    async with server.bus() as bus:
        await bus.commit(bus.step())  # Redis now has the script, so the call is queued however late it answers.
        with pytest.raises(OutcomeUnknown, match="did not answer"):
            await call(bus, "act", timeout=0.5)
        late = await queued_call(server)
        await eventually(lambda: time.time() > late.deadline)
        async with serving(server, ran.append):
            (result,) = await eventually(lambda: records(server, "result"))
    assert (ran, result["outcome"]) == ([], "not_started")


@pytest.mark.parametrize("subject", ["k_1", "*"])
async def test_a_halt_stops_running_calls_and_those_of_a_worker_that_was_away(server, subject):
    ran = []
    async with server.bus() as bus:
        async with serving(server, ran.append):
            running = call(bus, "act", name="running", seconds=99)
            await eventually(lambda: ran)
            step = bus.step()
            step.halt("the owner said so", subject)
            await bus.commit(step)
            with pytest.raises(Failed, match="Stopped: the owner said so"):
                await running
        queued = call(bus, "act", name="queued")
        sent = (await queued_call(server)).sent
        await eventually(lambda: time.time() > sent + RENEW_SEC)  # A worker looks up halts only for a call that waited.
        async with serving(server, ran.append):
            with pytest.raises(Failed, match="Stopped"):
                await queued
    assert ran == ["running"]


async def test_garbage_and_newer_entries_are_set_aside(server):
    async with server.bus() as bus, serving(server):
        for fields in (
            {"m": b"\xc1junk"},
            {"other": "field"},
            {"m": b"\x91" * 100_000},
            {"m": encode(Envelope(Resync()))},
        ):
            server.client.xadd("hawser:calls:worker", fields)
            server.client.xadd("hawser:events", fields)
        newer = msgspec.structs.replace(bus.envelope("worker", Describe(), OWNER, 30), version=99)
        with bus.expecting(newer) as reply:
            server.client.xadd("hawser:calls:worker", {"m": encode(newer)})
            assert "version 99" in (await reply).message
        assert (await call(bus, "act", name="next")).text == "did next"
    assert len(records(server, "rejected")) == server.client.xlen("hawser:rejected") == 5


async def test_a_kept_call_can_be_fetched_by_another_process_after_redis_was_killed(server):
    async with server.bus() as bus:
        kept, step = bus.envelope("worker", ToolCall("act", {"name": "kept"}), AGENT, 60), bus.step()
        step.begin(kept)
        make_job(step, kept)
        await bus.commit(step)
    server.kill()
    server.start()
    async with server.bus() as other:
        assert (await find_job(other, kept.id))[1] is None
        async with serving(server):
            await eventually(lambda: records(server, "result"))
        assert (await find_job(other, kept.id))[1] == Text("did kept")
        assert [job.title for job, _ in await recent_jobs(other, "k_1", 5)] == ["kept"]


async def test_bridges_with_different_prefixes_share_a_redis(server):
    async with server.bus() as bus, server.bus(prefix="other") as stranger, serving(server):
        ours, theirs = await Catalogue(bus).open(), await Catalogue(stranger).open()
        await eventually(lambda: "worker" in ours.offers)
        assert [spec.name for spec in ours.offers["worker"].tools] == ["act", "look", "count"]
        assert not theirs.offers


async def test_a_second_worker_waits_its_turn(server):
    working = []

    async def work(name):
        working.append(name)
        await asyncio.Future()

    async with server.bus("audit") as one, server.bus("audit") as two:
        first = one.spawn(take_turns(one, lambda: work("one")))
        await eventually(lambda: working)
        two.spawn(take_turns(two, lambda: work("two")))
        await asyncio.sleep(0.5)
        assert working == ["one"]
        first.cancel()
        await eventually(lambda: working == ["one", "two"])


async def test_a_large_result_is_kept_for_less_time_and_its_job_stays(server):
    async with server.bus() as bus:
        job, step = bus.envelope("worker", ToolCall("act", {}), AGENT, 60), bus.step()
        make_job(step, job)
        step.end(job, Text("x" * (1 << 20)))
        await bus.commit(step)
        assert (await find_job(bus, job.id))[1] == Text("x" * (1 << 20))
        large = f"hawser:job:{job.id}:large"
        assert 900 < server.client.ttl(large) <= 86400 / 16 < server.client.ttl(f"hawser:job:{job.id}")
        server.client.delete(large)
        assert "has ended. Its result was large" in (await find_job(bus, job.id))[1].render()


async def test_an_idle_worker_counts_as_there_and_a_gone_one_does_not(server, monkeypatch):
    monkeypatch.setattr("services.lib.bus.serving.BLOCK_MS", 200)
    monkeypatch.setattr("services.lib.bus.serving.RENEW_SEC", 0.05)
    async with server.bus() as bus:
        async with serving(server):
            await call(bus, "look")
            await asyncio.sleep(0.6)
            await eventually(lambda: is_served(bus, "worker"))

        async def is_gone():
            return not await is_served(bus, "worker")

        await eventually(is_gone)


async def test_a_call_that_is_not_durable_stays_out_of_the_log(server, monkeypatch, tmp_path):
    monkeypatch.setattr(ToolCall, "durable", False)
    monkeypatch.setattr(ToolCall, "audited", False)
    async with server.bus() as bus, serving(server):
        await eventually(lambda: is_served(bus, "worker"))
        with pytest.raises(Refused):
            await bus.call(
                "worker", ToolCall("count", {"name": "fail", "more": "a piece of a file"}), Caller("k_1", "agent", ())
            )
        newest = server.client.xinfo_stream("hawser:calls:worker")["last-generated-id"]
        server.kill()
        server.start()
        assert server.client.xinfo_stream("hawser:calls:worker")["last-generated-id"] == newest
        assert await call(bus, "act", name="next") == Text("did next")
    logs = [path.read_bytes() for path in tmp_path.rglob("*.aof")]
    assert any(b"did next" in log for log in logs)
    assert not any(b"a piece of a file" in log for log in logs)
