"""Serving a target: read its calls, run each once, and take over what a dead worker left."""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from bus_schema.base import Reply, Request
from bus_schema.calls import Failure, Halt
from bus_schema.codec import Undecodable, decode_envelope, decode_header
from services.lib.bus.bus import BATCH, BLOCK_MS, OUTAGE_SEC, RETRY_SEC, Bus, payload
from services.lib.bus.catalogue import keep_announced
from services.lib.bus.connection import BusDown, CommandFailed, Connection
from services.lib.bus.delivery import GROUP, Delivery
from services.lib.bus.step import EVERY_AGENT
from services.lib.runtime.tasks import Tasks
from services.lib.tools import Conflict, Toolbox
from services.lib.tools.call import TOO_LATE

log = logging.getLogger(__name__)

type Handler = Callable[[Delivery], Awaitable[Reply]]

RENEW_SEC = 1
ABANDONED_MS = 3500
"""An entry whose holder has not renewed it for this long is taken over."""
MAX_DELIVERIES = 5
"""A call that so many workers took and never answered may be what ends them."""
SOLE_BLOCK_MS = 6000
SOLE_WATCHFUL_SEC, SOLE_SWEEP_SEC = 12, 10
"""A hub has a thousand sole servers, mostly idle. Only at the start is an earlier one likely to take an entry."""
UNREAD_SEC, DRAIN_SEC = 1, 2
GONE_CONSUMER_MS = 600_000
REJECTED_KEPT = 1000
_NO_WORKER = b"clerk"
"""This consumer holds entries only to answer them with a failure. `step.lua` names it too."""
_AFTER_ALL = f"{2**64 - 1}-0"

INTERRUPTED = Failure(
    "unknown", "Outcome unknown: the worker died during this call, which was not run again. Check before you repeat it."
)


async def serve_toolbox(bus: Bus, target: str, toolbox: Toolbox, *, atomic: bool = True) -> None:
    """Announces a toolbox and serves it, until cancelled.

    `atomic` says that its handlers change nothing but through `Delivery.step`, so that running one again is safe.
    """

    async def handle(call: Delivery) -> Reply:
        if call.again and not atomic and not toolbox.is_repeatable(call.envelope.body):
            return INTERRUPTED
        if call.stop_reason:
            return Failure("stopped", f"Stopped: {call.stop_reason}.")
        return TOO_LATE if time.time() > call.envelope.deadline else await toolbox.handle(call)

    async with Tasks() as tasks:
        tasks.supervise(keep_announced(bus, target, toolbox))
        await serve(bus, target, handle)


async def serve(bus: Bus, target: str, handler: Handler, *, sole: bool = False) -> None:
    """Runs `handler` for each call, until cancelled. It must check the deadline and `stop_reason` itself.

    A `sole` server takes over earlier ones' entries at once, and leaves its own unfinished ones at once.
    """
    await _Server(bus, target, handler, sole).run()


async def is_served(bus: Bus, target: str) -> bool:
    """Whether some worker asked for this target's calls in the last few seconds."""
    try:
        consumers = await bus.read("XINFO", "CONSUMERS", bus.streams.calls(target), GROUP)
    except CommandFailed:
        return False
    return any(idle < 2.5 * BLOCK_MS for _, name, _, _, _, idle, *_ in consumers if name != _NO_WORKER)


async def fail_calls(bus: Bus, target: str, reply: Failure, *, begun: bool = False) -> None:
    """Answers the calls of a target that nobody serves: those never handed out, or else those that were."""
    stream = bus.streams.calls(target)
    with suppress(CommandFailed):  # Nobody ever served it.
        if begun:
            _, entries, *_ = await bus.read("XAUTOCLAIM", stream, GROUP, _NO_WORKER, ABANDONED_MS, 0, "COUNT", BATCH)
        else:
            found = await bus.read("XREADGROUP", "GROUP", GROUP, _NO_WORKER, "COUNT", BATCH, "STREAMS", stream, ">")
            entries = found[0][1] if found else ()
        for entry, fields in entries:
            with suppress(Undecodable):
                data = payload(fields)
                await Delivery(bus, stream, entry, data, decode_envelope(data), begun).settle(reply)


async def halt_reason(bus: Bus, *subjects: str) -> str:
    """Says why calls of these ids or keys must stop, if they must."""
    reasons = await bus.read("MGET", *map(bus.streams.halt, subjects))
    return next((reason.decode() for reason in reasons if reason), "")


async def is_paused(bus: Bus, patience: float = OUTAGE_SEC) -> bool:
    return bool(await bus.read("EXISTS", bus.streams.halt(EVERY_AGENT), patience=patience))


class _Server:
    def __init__(self, bus: Bus, target: str, handler: Handler, sole: bool) -> None:
        self._bus = bus
        self._handler = handler
        self._sole = sole
        self._connection = Connection(bus.url, bus.dialling)
        self._stream = bus.streams.calls(target)
        self._running: dict[bytes, tuple[Delivery, asyncio.Task[None]]] = {}
        self._last_read = b"0"

    async def run(self) -> None:
        halts = self._bus.on(Halt, self._halt)
        try:
            async with Tasks() as loops:
                loops.supervise(self._renew_and_take_over())
                await self._read()
        finally:
            await self._connection.close()
            if not self._sole:
                await self._start_unread()
            halts.close()
            tasks = [task for _, task in self._running.values()]
            if tasks and not self._sole:
                await asyncio.wait(tasks, timeout=DRAIN_SEC)
            for call, task in list(self._running.values()):
                call.stop_reason = ""
                task.cancel()

    async def _read(self) -> None:
        block = SOLE_BLOCK_MS if self._sole else BLOCK_MS
        command = "XREADGROUP", "GROUP", GROUP, self._bus.instance, "COUNT", BATCH, "BLOCK", block
        joined = False
        while True:
            try:
                if not joined:
                    await self._join()
                    joined = True
                found = await self._connection.execute(*command, "STREAMS", self._stream, ">")
            except BusDown:
                joined = False
                await asyncio.sleep(RETRY_SEC)
            else:
                if found:
                    self._last_read = found[0][1][-1][0]
                    self._start(found[0][1], again=False)

    async def _start_unread(self) -> None:
        """Runs what Redis handed to the read that was just cut off. Another worker would take it for begun."""
        bus = self._bus
        with suppress(BusDown, TimeoutError):
            async with asyncio.timeout(UNREAD_SEC):
                later = b"(" + self._last_read, "+", BATCH, bus.instance
                for entry, _, _, deliveries in await bus.read("XPENDING", self._stream, GROUP, *later, patience=0):
                    if deliveries == 1:
                        self._start(await bus.read("XRANGE", self._stream, entry, entry, patience=0), again=False)

    async def _join(self) -> None:
        execute = self._connection.execute
        # It may exist; and a full Redis refuses this even then. Any other fault shows in the next command.
        with suppress(CommandFailed):
            await execute("XGROUP", "CREATE", self._stream, GROUP, 0, "MKSTREAM")
        for _, name, _, pending, _, idle, *_ in await execute("XINFO", "CONSUMERS", self._stream, GROUP):
            if not pending and idle > GONE_CONSUMER_MS:
                await execute("XGROUP", "DELCONSUMER", self._stream, GROUP, name)
        with suppress(CommandFailed):
            await execute("XGROUP", "CREATECONSUMER", self._stream, GROUP, self._bus.instance)
        if self._sole:
            await self._take_over(0)

    async def _renew_and_take_over(self) -> None:
        bus = self._bus
        for second in itertools.count(step=RENEW_SEC):
            before = set(self._running)
            await asyncio.sleep(RENEW_SEC)
            with suppress(BusDown):
                if slow := [call for entry, (call, _) in self._running.items() if entry in before]:
                    entries = [call.entry for call in slow]
                    await bus.read("XCLAIM", self._stream, GROUP, bus.instance, 0, *entries, "JUSTID")
                    await asyncio.gather(*map(self._check_halts, slow))
                if not self._sole or second < SOLE_WATCHFUL_SEC or second % SOLE_SWEEP_SEC == 0:
                    await self._take_over(ABANDONED_MS)
                if not self._sole:  # On Redis 7.0, a blocking read that finds nothing is no sign of life.
                    await bus.read("XREADGROUP", "GROUP", GROUP, bus.instance, "STREAMS", self._stream, _AFTER_ALL)

    async def _take_over(self, idle_ms: int) -> None:
        cursor = b"0"
        while cursor != b"0-0":
            cursor, entries, *_ = await self._bus.read(
                "XAUTOCLAIM", self._stream, GROUP, self._bus.instance, idle_ms, cursor, "COUNT", BATCH
            )
            self._start(entries, again=True)

    def _start(self, entries: Any, again: bool) -> None:
        for entry, fields in entries:
            if entry in self._running:
                continue
            data = payload(fields)
            try:
                envelope = decode_envelope(data)
                if not isinstance(envelope.body, Request):
                    raise Undecodable("it is not a request")
            except Undecodable as error:
                advice = f"The worker can't read this call ({error}). Run one version everywhere."
                self._bus.spawn(self._set_aside(entry, data, f"can't be read: {error}", Failure("not_started", advice)))
            else:
                call = Delivery(self._bus, self._stream, entry, data, envelope, again)
                self._running[entry] = call, self._bus.spawn(self._work(call))

    async def _work(self, call: Delivery) -> None:
        try:
            if fault := await self._run(call):
                failure = Failure("unknown", f"Outcome unknown: call {call.id} {fault}. Check before you repeat it.")
                await self._set_aside(call.entry, call.data, fault, failure)
        finally:
            del self._running[call.entry]

    async def _run(self, call: Delivery) -> str:
        """Settles the call, or else says why it must be set aside."""
        if call.again and not self._sole:  # A sole server gets its calls anew whenever its machine dials again.
            pending = await self._bus.read("XPENDING", self._stream, GROUP, call.entry, call.entry, 1)
            if any(deliveries > MAX_DELIVERIES for *_, deliveries in pending):
                return f"was delivered {MAX_DELIVERIES} times and never answered"
        if call.again or time.time() - call.envelope.sent > RENEW_SEC / 4:  # It may have missed a Halt event.
            await self._check_halts(call)
        call.task = asyncio.current_task()
        while not call.settled:
            try:
                reply = await self._handler(call)
                if not call.settled:
                    await call.settle(reply)
            except Conflict:
                continue
            except Exception as error:
                log.exception("a call could not be answered", extra={"call": call.id})
                call.task = None
                return f"failed inside Hawser ({type(error).__name__})"
        return ""

    async def _check_halts(self, call: Delivery) -> None:
        if reason := await halt_reason(self._bus, *_subjects(call)):
            call.stop(reason)

    def _halt(self, halt: Halt) -> None:
        subjects = set(halt.subjects)
        for call, _ in self._running.values():
            if not subjects.isdisjoint(_subjects(call)):
                call.stop(halt.reason)

    async def _set_aside(self, entry: bytes, data: bytes, fault: str, failure: Failure) -> None:
        step = self._bus.step()
        step.acknowledge(self._stream, GROUP, entry)
        step.ignore_errors()
        step.write("XADD", self._bus.streams.rejected, "MAXLEN", REJECTED_KEPT, "*", "m", data[:65536])
        step.record("rejected", detail=f"entry {entry.decode()} of {self._stream} {fault}")
        try:
            step.end(decode_envelope(data), failure)
        except Exception:  # Its body is at fault, but its header may still say whom to tell.
            with suppress(Undecodable):
                step.tell(decode_header(data), failure, store=True)
        await self._bus.commit(step)


def _subjects(call: Delivery) -> tuple[str, ...]:
    """Only an agent's own calls are stopped by a pause or a revocation."""
    if call.caller.is_owner or not call.envelope.body.audited:
        return (call.id,)
    return call.id, call.caller.key, EVERY_AGENT
