"""What the parts of the board share, and the one way to change it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from bus_schema.base import Reply
from bus_schema.calls import Text, ToolCall
from services.lib.bus import Bus, Conflict, Delivery
from services.lib.config.live import LiveSettings
from services.lib.tools import Failed, Refused
from services.task_board.model.rules import Actor
from services.task_board.storage.change import Change
from services.task_board.storage.members import Names
from services.task_board.storage.presence import Presence, heard
from services.task_board.storage.store import Store
from services.task_board.storage.wakeups import Bell

R = TypeVar("R", bound=Reply)

MAX_WAIT_SEC = 600


class Board:
    def __init__(self, bus: Bus, settings: LiveSettings) -> None:
        self.bus, self.settings = bus, settings
        self.store = Store(bus)
        self.names, self.presence, self.bell = Names(self.store), Presence(self.store), Bell(bus)
        self._lock = asyncio.Lock()
        self._head: bytes | None = None  # as this worker's latest change leaves it, which saves a read
        self._in_flight = 0
        self._landed = asyncio.Event()
        self.may_claim = asyncio.Event()
        """Not while tasks of a revoked key may still be open."""
        self.may_claim.set()

    @property
    def lease_sec(self) -> float:
        return self.settings.now.board.lease_sec

    @property
    def capacity(self) -> int:
        """Half of Redis, so that a full board stops nothing else."""
        return self.settings.now.redis_max_mb << 19

    def require_enabled(self) -> None:
        if not self.settings.now.board.enabled:
            raise Refused("The board is switched off. The owner can set board.enabled to true.")

    async def actor(self, call: Delivery, name: str = "") -> Actor:
        """Who calls. Being heard renews their leases."""
        self.require_enabled()
        actor = await self.names.actor(call.caller, name)
        self.presence.mark(heard("name", actor.name))
        return actor

    async def answer(self, call: Delivery, decide: Callable[[Change], Awaitable[R]], *, reads: bool = True) -> R:
        """Commits what `decide` changes together with its reply. It is run again if another worker came between.

        One that `reads` nothing but the head need not wait for earlier changes, so many share one write to disk.
        """
        return await self._change(decide, call, reads)

    async def maintain(self, decide: Callable[[Change], Awaitable[None]]) -> None:
        """The same, for a change that no call asked for."""

        async def unasked(change: Change) -> Text:
            await decide(change)
            return Text()

        await self._change(unasked, None, True)

    async def _change(self, decide: Callable[[Change], Awaitable[R]], call: Delivery | None, reads: bool) -> R:
        while True:
            async with self._lock:
                while reads and self._in_flight:
                    self._landed.clear()
                    await self._landed.wait()
                seen = self._head or await self.store.head()
                change = Change(self.store, self.bus.step(), seen, self.capacity)
                try:
                    reply = await decide(change)
                except Failed:
                    if await self.store.head() == seen:  # The refusal rests on one state of the board.
                        raise
                    self._head = None
                    continue
                self._head = change.seal()
            with suppress(Conflict):
                await self._commit(change, call, reply)
                return reply

    async def _commit(self, change: Change, call: Delivery | None, reply: Reply) -> None:
        """If it fails, so do the changes sent after it: each expects the head that the one before leaves."""
        self._in_flight, applied = self._in_flight + 1, False
        try:
            if call:
                call.step = change.step
            applied = await (call.settle(reply) if call else self.bus.commit(change.step))
        finally:
            self._in_flight -= 1
            self._landed.set()
            if applied:
                self.bell.announce(change.event)  # Sooner than the event comes back from Redis.
            else:
                self._head = None


def wait_ends(call: Delivery, timeout_sec: float | None) -> float:
    """Counted from when the call was sent, so that a worker that takes it over keeps to it."""
    request = call.envelope.body
    assert isinstance(request, ToolCall)
    return min(call.envelope.sent, time.time()) + min(
        request.patience if timeout_sec is None else timeout_sec, MAX_WAIT_SEC
    )
