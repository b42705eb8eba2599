"""One process's place on the bus: it commits steps, makes calls, and hears replies and events."""

import asyncio
import hashlib
import itertools
import logging
import math
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import resources
from typing import Any, Self, cast

import msgspec

from bus_schema.base import OWNER, Caller, Envelope, Event, Note, Reply, Request
from bus_schema.calls import Failure, Resync
from bus_schema.codec import decode_envelope
from bus_schema.keys import Sealed
from bus_schema.streams import Streams
from services.lib.bus.connection import Argument, BusDown, CommandFailed, Connection
from services.lib.bus.step import Step
from services.lib.config.addresses import own_redis_url
from services.lib.config.settings import Settings
from services.lib.runtime.tasks import Tasks
from services.lib.secrets.sealing import own_seal, unseal
from services.lib.tools import Failed, NotStarted, OutcomeUnknown
from services.lib.tools.errors import Conflict, as_exception

log = logging.getLogger(__name__)

STORED_FORMAT = 1
"""This version covers everything that any worker keeps in Redis."""
RETRY_SEC = 0.05
OUTAGE_SEC = 10
"""An operation waits this long for a Redis that is restarting."""
BLOCK_MS = 2000
BATCH = 256
DIALS_AT_ONCE = 32
"""A hub has a connection for each machine. All dialling at once, they time out and keep Redis in TLS handshakes."""
TRIM_AFTER_BYTES = 1 << 20

_SCRIPT = resources.files("services.lib.bus").joinpath("step.lua").read_bytes()
_SCRIPT_ID = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest()


class StepFailed(OutcomeUnknown):
    """Redis refused one write of a step, and keeps those that came before it."""


def payload(fields: list[bytes] | None) -> bytes:
    """Returns the message in a stream entry's fields."""
    return fields[1] if fields else b""


def entry_order(id: str) -> list[int]:
    return [int(part) for part in id.split("-")]


def decode_stored[T](kind: type[T], values: Iterable[bytes]) -> Iterator[T]:
    """Leaves out a value that can't be read, so that it does not take the others with it."""
    for value in values:
        try:
            yield msgspec.msgpack.decode(value, type=kind)
        except (ValueError, RecursionError) as error:
            log.warning("skipped a stored %s that can't be read: %s", kind.__name__, error)


class Bus:
    """`async with Bus(...) as bus` waits for Redis, so workers may start in any order."""

    def __init__(self, url: str, prefix: str, name: str) -> None:
        self.url = url
        self.name = name
        self.streams = Streams(prefix)
        self.instance = f"{name}:{secrets.token_hex(6)}"
        self._connection, self._inbox = Connection(url), Connection(url)
        self._ledger = f"{prefix}:ledger:{self.instance}"
        self._serials, self._slots = itertools.count(1), itertools.count()
        self._free_slots: list[int] = []
        self._waiting: dict[str, tuple[asyncio.Future[Reply], Callable[[Note], object] | None]] = {}
        self._listeners: defaultdict[type, list[Callable[[Any], object]]] = defaultdict(list)
        self.dialling = asyncio.Semaphore(DIALS_AT_ONCE)
        self._tasks = Tasks()
        self.spawn = self._tasks.spawn
        self.supervise = self._tasks.supervise

    @classmethod
    def of(cls, settings: Settings, name: str) -> Self:
        return cls(settings.redis_url or own_redis_url(), settings.redis_prefix, name)

    async def __aenter__(self) -> Self:
        try:
            await self._check_format()
            newest = await self.read("XREVRANGE", self.streams.events, "+", "-", "COUNT", 1, patience=math.inf)
        except BaseException:
            await self._connection.close()
            raise
        await self._tasks.__aenter__()
        self.supervise(self._listen(newest[0][0] if newest else b"0"))
        return self

    async def __aexit__(self, *outcome: Any) -> None:
        try:
            await self._tasks.__aexit__(*outcome)
        finally:
            with suppress(BusDown, TimeoutError):
                removal = self._connection.execute("DEL", self._ledger, self.streams.replies(self.instance))
                await asyncio.wait_for(removal, 0.5)
            await self._connection.close()
            await self._inbox.close()

    async def _check_format(self) -> None:
        key = f"{self.streams.prefix}:format"
        if (stored := await self.read("GET", key, patience=math.inf)) is None:
            await self.read("SET", key, STORED_FORMAT, "NX", patience=math.inf)
        elif int(stored) > STORED_FORMAT:
            raise Failed(f"The data in Redis has format {int(stored)}, from a newer Hawser. Update Hawser here.")

    def key(self, *parts: str) -> str:
        """Names a Redis key that belongs to this worker."""
        return ":".join((self.streams.prefix, self.name, *parts))

    async def read(self, *command: Argument, patience: float = OUTAGE_SEC) -> Any:
        """Runs a command that is safe to repeat, through a restart of Redis."""
        give_up = time.monotonic() + patience
        sent = False
        while True:
            try:
                return await self._connection.execute(*command)
            except CommandFailed:
                raise
            except BusDown as down:
                down.sent = sent = sent or down.sent
                if time.monotonic() > give_up:
                    raise
                await asyncio.sleep(RETRY_SEC)

    def step(self) -> Step:
        return Step(self.streams)

    async def commit(self, step: Step, patience: float = OUTAGE_SEC) -> bool:
        """Applies a step exactly once. Returns False if another worker had dealt with the entry it acknowledges."""
        slot = self._free_slots.pop() if self._free_slots else next(self._slots)
        try:
            verdict = await self._run_script(slot, next(self._serials), *step.operations(), patience=patience)
        except BusDown as down:
            if down.sent:
                raise OutcomeUnknown("Redis went away just as this was sent. Check whether it took effect.") from down
            raise
        finally:
            self._free_slots.append(slot)
        if verdict == b"conflict":
            raise Conflict
        if verdict.startswith(b"failed"):
            what = f"a step of {self.name} {verdict.decode(errors='replace')[:200]}"
            with suppress(Failed):
                await self.record("rejected", detail=what)
            raise StepFailed(f"Outcome unknown: {what}. Part of it may have taken effect; check before you repeat it.")
        return verdict == b"applied"

    async def _run_script(self, *words: Argument, patience: float) -> bytes:
        try:
            return bytes(await self.read("EVALSHA", _SCRIPT_ID, 1, self._ledger, *words, patience=patience))
        except CommandFailed as error:
            if not error.cause.startswith("No matching script"):
                raise
        return bytes(await self.read("EVAL", _SCRIPT, 1, self._ledger, *words, patience=patience))

    async def record(self, kind: str, caller: Caller | None = None, **fields: Any) -> None:
        step = self.step()
        step.record(kind, caller, **fields)
        await self.commit(step)

    def on[E: Event](self, kind: type[E], listener: Callable[[E], object]) -> ExitStack:
        """Calls `listener` for each such event (for all, given `Event`), until the result is closed or left."""
        self._listeners[kind].append(listener)
        subscription = ExitStack()
        subscription.callback(self._listeners[kind].remove, listener)
        return subscription

    def envelope(
        self, target: str, request: Request[Any], caller: Caller, within: float, id: str = "", sealed: bool = False
    ) -> Envelope[Any]:
        """Makes a call that must start `within` so many seconds. Only a `sealed` one can get a `Secret` as reply."""
        now = time.time()
        id = id or secrets.token_hex(8)
        seal_to = own_seal() if sealed or request.sealed_reply else b""
        return Envelope(request, id, "", target, now, now + within, caller, self.instance, seal_to=seal_to)

    @contextmanager
    def expecting(
        self, call: Envelope[Any], on_note: Callable[[Note], object] | None = None
    ) -> Iterator[asyncio.Future[Reply]]:
        """Gives the future reply to a call that is about to be sent."""
        waiter = self._waiting[call.id] = (asyncio.get_running_loop().create_future(), on_note)
        try:
            yield waiter[0]
        finally:
            if self._waiting.get(call.id) is waiter:
                del self._waiting[call.id]

    async def call[R: Reply](
        self,
        target: str,
        request: Request[R],
        caller: Caller = OWNER,
        timeout: float = 15,
        on_note: Callable[[Note], object] | None = None,
    ) -> R:
        """Asks a worker and waits for its reply. A failure is raised as `Failed`."""
        call = self.envelope(target, request, caller, timeout)
        step = self.step()
        step.begin(call)
        with self.expecting(call, on_note) as future:
            try:
                async with asyncio.timeout(timeout):
                    await self.commit(step)
                    reply = await future
            except TimeoutError:
                kind = NotStarted if request.repeatable else OutcomeUnknown
                raise kind(f"{target} did not answer in {timeout:g} s. See `hawser status`.") from None
        if isinstance(reply, Failure):
            raise as_exception(reply)
        return cast(R, reply)

    async def _listen(self, last_event: bytes) -> None:
        replies, events = self.streams.replies(self.instance), self.streams.events
        last_reply = b"0"
        untrimmed = 0
        heard = time.time()
        while True:
            try:
                found = await self._inbox.execute(
                    "XREAD", "COUNT", BATCH, "BLOCK", BLOCK_MS, "STREAMS", replies, events, last_reply, last_event
                )
                if time.time() - heard > BLOCK_MS / 1000 + 3:  # This process was frozen, asleep or cut off.
                    self._emit(Resync())
                heard = time.time()
                for stream, entries in found or ():
                    if stream.decode() == events:
                        last_event = entries[-1][0]
                    else:
                        last_reply = entries[-1][0]
                        untrimmed += sum(len(payload(fields)) for _, fields in entries)
                    for _, fields in entries:
                        _guarded(self._receive, payload(fields))
                if untrimmed >= TRIM_AFTER_BYTES or (untrimmed and not found):
                    milliseconds, serial = last_reply.split(b"-")
                    await self._inbox.execute("XTRIM", replies, "MINID", b"%s-%d" % (milliseconds, int(serial) + 1))
                    last_reply = b"0"  # The stream may expire, and the clock then step back.
                    untrimmed = 0
            except BusDown:
                heard = 0
                await asyncio.sleep(RETRY_SEC)

    def _receive(self, data: bytes) -> None:
        envelope = decode_envelope(data)
        body = envelope.body
        if isinstance(body, Event):
            self._emit(body)
        elif waiter := self._waiting.get(envelope.parent):
            future, on_note = waiter
            if isinstance(body, Reply) and not future.done():
                future.set_result(_open(body) if isinstance(body, Sealed) else body)
            elif isinstance(body, Note) and on_note:
                on_note(body)

    def _emit(self, event: Event) -> None:
        for listener in (*self._listeners[type(event)], *self._listeners[Event]):
            _guarded(listener, event)


def _open(sealed: Sealed) -> Reply:
    with suppress(Exception):  # Whoever answered chose these bytes.
        if isinstance(reply := unseal(sealed), Reply):
            return reply
    return Failure("unknown", "Outcome unknown: the sealed reply can't be opened. Check before you repeat the call.")


def _guarded[T](handle: Callable[[T], object], message: T) -> None:
    try:
        handle(message)
    except Exception:
        log.exception("skipped a message that could not be handled")
