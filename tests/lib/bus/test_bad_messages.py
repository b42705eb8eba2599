"""A bad message fails only itself, and a step that fails midway still ends in a reply and a record."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from bus_schema.base import Caller, Envelope
from bus_schema.calls import Describe, NeedsApproval, Progress, Text, ToolCall
from bus_schema.catalogue import Offer
from bus_schema.codec import encode
from bus_schema.keys import Key, KeyCreated, Sealed
from bus_schema.streams import GATEWAY
from services.lib.bus import Catalogue, serve, serving
from services.lib.secrets.sealing import own_seal, seal
from services.lib.tools import NotStarted, OutcomeUnknown
from tests.lib.bus.test_promises import records
from tests.support.system import eventually

OWN_KEYS = ["count", "text"]

AGENT = Caller("k_1", "agent")


@asynccontextmanager
async def caller_of(server, bad):
    """Gives a bus whose worker runs `bad` for the tool of that name. Afterwards, the worker must still serve."""

    async def handle(call):
        return await bad(call) if call.envelope.body.describe()[0] != "good" else Text("fine")

    async with server.bus() as bus, server.bus("worker") as worker:
        worker.supervise(serve(worker, "worker", handle))
        yield bus
        assert await bus.call("worker", ToolCall("good"), AGENT) == Text("fine")
    assert server.client.xlen("hawser:calls:worker") == 0
    assert server.client.xpending("hawser:calls:worker", "workers")["pending"] == 0


def outcomes(server):
    return [each["outcome"] for each in records(server, "result") if each["tool"] == "bad"]


@pytest.mark.parametrize("sealed", [lambda: Sealed(b"junk"), lambda: seal(Progress(1), own_seal())])
async def test_a_sealed_reply_that_holds_no_reply_fails_its_call(server, sealed):
    async def bad(call):
        return sealed()

    async with caller_of(server, bad) as bus:
        with pytest.raises(OutcomeUnknown, match="can't be opened"):
            await bus.call("worker", ToolCall("bad"), AGENT)


async def test_a_bad_note_costs_its_call_nothing(server):
    async def bad(call):
        server.client.xadd(f"hawser:replies:{call.envelope.reply_to}", {"m": b"\xc1junk"})
        server.client.xadd(
            f"hawser:replies:{call.envelope.reply_to}", {"m": encode(Envelope(Progress(1), "", call.id))}
        )
        call.notify(Progress(object()))
        return Text("done")

    async with caller_of(server, bad) as bus:
        assert await bus.call("worker", ToolCall("bad"), AGENT, on_note=lambda note: 1 / 0) == Text("done")


@pytest.mark.parametrize("reply", [KeyCreated(Key("k", "", (), 0, 0), "unasked"), Text(object()), None])
async def test_a_call_whose_reply_cannot_be_sent_is_set_aside(server, reply):
    async def bad(call):
        return reply

    async with caller_of(server, bad) as bus:
        with pytest.raises(OutcomeUnknown, match="failed inside"):
            await bus.call("worker", ToolCall("bad"), AGENT)
    assert outcomes(server) == ["unknown"]
    assert len(records(server, "rejected")) == server.client.xlen("hawser:rejected") == 1


async def test_a_call_that_is_never_answered_is_set_aside_after_a_few_deliveries(server, monkeypatch):
    monkeypatch.setattr(serving, "RENEW_SEC", 0.02)
    deliveries = []

    async def bad(call):
        deliveries.append(call.entry)
        # It leaves the entry as a dead worker would: unanswered, and not renewed for a long time.
        server.client.xclaim(call.stream, "workers", "dead", 0, [call.entry], idle=60_000, justid=True)
        raise asyncio.CancelledError

    async with caller_of(server, bad) as bus:
        with pytest.raises(OutcomeUnknown, match="never answered"):
            await bus.call("worker", ToolCall("bad"), AGENT, 60)
    assert len(deliveries) == serving.MAX_DELIVERIES
    assert outcomes(server) == ["unknown"]
    assert len(records(server, "rejected")) == 1


async def test_a_forwarded_call_is_answered_when_its_forwarding_fails(server):
    async def bad(call):
        return NeedsApproval("", "", "", "")

    async def crash(call):
        raise RuntimeError

    async with caller_of(server, bad) as bus:
        bus.supervise(serve(bus, GATEWAY, crash))
        with pytest.raises(OutcomeUnknown, match="RuntimeError"):
            await bus.call("worker", ToolCall("bad"), AGENT)
    assert outcomes(server) == ["unknown"]


@pytest.mark.parametrize("request_", [ToolCall("bad"), Describe()])
@pytest.mark.parametrize(
    ("spoil", "applied"),
    [
        (lambda step: step.write("HSET", "count", "field", 1), b"1"),
        (lambda step: step.write("SADD", "set", *range(9000)), b"1"),
        (lambda step: step.expect(None, "GET", "hawser:calls:worker"), None),
    ],
    ids=["wrong type", "too many words", "expectation"],
)
async def test_a_step_that_fails_midway_ends_in_a_reply_and_a_record(server, request_, spoil, applied):
    async def bad(call):
        call.step.write("INCR", "count")
        spoil(call.step)
        call.step.write("SET", "later", 1)
        return Text("done")

    async with caller_of(server, bad) as bus:
        with pytest.raises(OutcomeUnknown, match="a step of worker failed"):
            await bus.call("worker", request_, AGENT)
    assert server.client.mget("count", "later") == [applied, None]
    assert outcomes(server) == (["unknown"] if request_.audited else [])
    assert len(records(server, "rejected")) == 1


async def test_a_call_is_recorded_though_its_caller_cannot_be_told(server):
    async def bad(call):
        return Text("done")

    async with caller_of(server, bad) as bus:
        server.client.set("hawser:replies:broken", "no stream")
        step = bus.step()
        step.begin(Envelope(ToolCall("bad"), "id", sent=time.time(), target="worker", reply_to="broken"))
        await bus.commit(step)
        assert await eventually(lambda: outcomes(server)) == ["unknown"]


async def test_only_a_step_that_wrote_nothing_counts_as_not_started(server):
    server.client.set("text", "x")
    async with server.bus() as bus:
        for keys, error in ((("text", "count"), NotStarted), (("count", "text"), OutcomeUnknown)):
            step = bus.step()
            for key in keys:
                step.write("INCR", key)
            with pytest.raises(error, match="not an integer"):
                await bus.commit(step)
    assert server.client.get("count") == b"1"
    assert len(records(server, "rejected")) == 1


async def test_an_offer_that_cannot_be_read_hides_no_other(server):
    server.client.hset("hawser:catalogue", mapping={"bad": b"\xc1", "good": encode(Offer("good"))})
    async with server.bus() as bus:
        assert list((await Catalogue(bus).open()).offers) == ["good"]


async def test_a_crash_of_a_servers_renewals_ends_the_server(server, monkeypatch):
    monkeypatch.setattr(serving, "RENEW_SEC", 0.01)
    monkeypatch.setattr(serving, "ABANDONED_MS", object())
    async with server.bus() as bus, asyncio.timeout(30):
        with pytest.raises(TypeError):
            await serve(bus, "worker", None)
