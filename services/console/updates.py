"""What a page must hear of: new audit records, and which of its snapshots are out of date.

A page asks again and again, and each request waits for a moment. Unlike a stream that stays open, that lets any
number of tabs share the six connections that a browser allows.
"""

import asyncio
import secrets

from bus_schema.approvals import ApprovalsChanged, PauseChanged
from bus_schema.board import BoardChanged, TaskOutputGrew
from bus_schema.calls import Resync
from bus_schema.keys import KeysChanged, KeysUsed
from services.lib.bus import Bus, Catalogue
from services.lib.bus.audit_feed import Entry, Feed
from services.lib.config.live import LiveSettings

_EVENTS = {
    "state": (ApprovalsChanged, PauseChanged, Resync),
    "keys": (KeysChanged, KeysUsed, Resync),
    "board": (BoardChanged, TaskOutputGrew, Resync),
}


class Changes:
    def __init__(self, bus: Bus, catalogue: Catalogue, settings: LiveSettings) -> None:
        # Versions start at random, so that a page sees a new worker as a change of everything.
        self.versions = dict.fromkeys((*_EVENTS, "settings"), secrets.randbits(40))
        self._waiting: set[asyncio.Future[None]] = set()
        for topic, events in _EVENTS.items():
            for event in events:
                bus.on(event, lambda _, topic=topic: self._note(topic))  # type: ignore[misc]
        catalogue.on_change(lambda: self._note("state"))
        settings.on_change(lambda: self._note("state", "settings", "board"))

    def wake(self) -> None:
        for future in self._waiting:
            if not future.done():
                future.set_result(None)

    async def read(self, feed: Feed, seen: dict[str, int]) -> list[Entry] | None:
        """Reads as `feed.read` does, but a change ends the wait."""
        changed = asyncio.get_running_loop().create_future()
        reading = asyncio.create_task(feed.read())
        self._waiting.add(changed)
        try:
            if seen == self.versions:
                await asyncio.wait([changed, reading], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([reading], timeout=0.05)  # Records that are there already come along.
            return reading.result() if reading.done() else []
        finally:
            self._waiting.discard(changed)
            reading.cancel()

    def _note(self, *topics: str) -> None:
        for topic in topics:
            self.versions[topic] += 1
        self.wake()
