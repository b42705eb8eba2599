"""What the parts of the board share, and the one way to change it.

Several workers may serve one board, so every change takes an optimistic lock on the board's `Head`:

1. A `decide` function reads what it needs, and adds its writes to a `Change`. A worker decides one change at a time.
2. The change is committed as one step, which expects the head that it was decided on and stores a new one.
3. If another worker came between, the head differs. Then the step writes nothing, and `decide` runs again.

A worker decides its next change while earlier ones are still on their way, so that many share one write to disk.
Each expects the head that the one before it leaves, so when one fails, those behind it are decided again.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from bus_schema.base import Reply
from bus_schema.calls import ToolCall
from services.lib.bus import Bus, Conflict, Delivery
from services.lib.config.live import LiveSettings
from services.lib.tools import Failed, Refused
from services.task_board.model.rules import Actor
from services.task_board.storage.change import Change
from services.task_board.storage.members import Names
from services.task_board.storage.presence import Presence, heard
from services.task_board.storage.store import Store
from services.task_board.storage.wakeups import Wakeups

MAX_WAIT_SEC = 600

type Decide[R] = Callable[[Change], Awaitable[R]]


class Board:
    def __init__(self, bus: Bus, settings: LiveSettings) -> None:
        self.bus = bus
        self.settings = settings
        self.store = Store(bus)
        self.names = Names(self.store)
        self.presence = Presence(self.store)
        self.wakeups = Wakeups(bus)
        self.may_claim = asyncio.Event()  # It is clear while tasks of a revoked key may still be open.
        self.may_claim.set()
        self._deciding = asyncio.Lock()
        self._expected_head: bytes | None = None  # Redis has this head once all our commits have landed.
        self._commits_in_flight = 0
        self._all_landed = asyncio.Event()

    @property
    def lease_sec(self) -> float:
        return self.settings.now.board.lease_sec

    @property
    def capacity(self) -> int:
        """The board may fill half of Redis, so that a full board stops nothing else."""
        return self.settings.now.redis_max_mb << 19

    def require_enabled(self) -> None:
        if not self.settings.now.board.enabled:
            raise Refused("The board is switched off. The owner can set board.enabled to true.")

    async def actor(self, call: Delivery, name: str = "") -> Actor:
        """Says who calls, and renews their leases."""
        self.require_enabled()
        actor = await self.names.actor(call.caller, name)
        self.presence.mark(heard("name", actor.name))
        return actor

    async def answer[R: Reply](self, call: Delivery, decide: Decide[R], *, reads: bool = True) -> R:
        """Commits a change together with the call's reply. Pass `reads=False` if `decide` reads only the head."""
        while True:
            with suppress(Conflict):
                change, reply = await self._decide(decide, reads)
                call.step = change.step
                await self._commit(change, call.settle(reply))
                return reply

    async def maintain[R](self, decide: Decide[R]) -> R:
        """Commits a change that no call asked for."""
        while True:
            with suppress(Conflict):
                change, result = await self._decide(decide, reads=True)
                await self._commit(change, self.bus.commit(change.step))
                return result

    async def _decide[R](self, decide: Decide[R], reads: bool) -> tuple[Change, R]:
        async with self._deciding:
            if reads and self._commits_in_flight:  # What `decide` reads must include our earlier changes.
                await self._all_landed.wait()
            head = self._expected_head or await self.store.head()
            change = Change(self.store, self.bus.step(), head, self.capacity)
            try:
                result = await decide(change)
            except Failed:
                # A refusal commits nothing, so no step would notice that it rests on an outdated board.
                if await self.store.head() == head:
                    raise
                self._expected_head = None
                raise Conflict from None
            self._expected_head = change.finish()
            return change, result

    async def _commit(self, change: Change, commit: Awaitable[bool]) -> None:
        self._commits_in_flight += 1
        self._all_landed.clear()
        applied = False
        try:
            applied = await commit
        finally:
            self._commits_in_flight -= 1
            if not self._commits_in_flight:
                self._all_landed.set()
            if applied:
                self.wakeups.announce(change.event)  # This is sooner than the event's return from Redis.
            else:
                self._expected_head = None


def wait_ends(call: Delivery, timeout_sec: float | None) -> float:
    """A wait counts from when its call was sent, so that a worker that takes it over keeps to it."""
    request = call.envelope.body
    assert isinstance(request, ToolCall)
    wait_sec = request.patience if timeout_sec is None else timeout_sec
    return min(call.envelope.sent, time.time()) + min(wait_sec, MAX_WAIT_SEC)
