"""The resources that clients watch on one server. A subscription lasts while somebody keeps asking about it."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from services.lib.runtime.tasks import Tasks
from services.lib.tools import Failed, NotStarted
from services.lib.upstreams.connection import Connection
from services.lib.upstreams.messages import Json

POLL_SEC = 20
MAX_WATCHED = 1000
RELISTEN_SEC = 1


@dataclass
class _Watched:
    updates: int = 0
    asked: float = 0
    updated: asyncio.Event = field(default_factory=asyncio.Event)
    held_on: Connection | None = None


async def listen_forever(connection: Connection, wanted: Json) -> None:
    """Without a handshake, a server tells of changes only on a request that stays open."""
    while not connection.lost.done():
        with suppress(Failed):
            await connection.ask("subscriptions/listen", {"notifications": wanted}, None)
        await asyncio.sleep(RELISTEN_SEC)


class Subscriptions:
    def __init__(self) -> None:
        self._watched: dict[str, _Watched] = {}
        self._tasks = Tasks()

    def note_update(self, uri: str) -> None:
        if watched := self._watched.get(uri):
            watched.updates += 1
            watched.updated.set()
            watched.updated = asyncio.Event()

    async def subscribe(self, connection: Connection, uri: str, seconds: float) -> int:
        """Returns the count of its updates so far."""
        if uri not in self._watched and len(self._watched) >= MAX_WATCHED:
            raise NotStarted(f"{MAX_WATCHED} of its resources are watched already, the most there can be.")
        watched = self._watched.setdefault(uri, _Watched())
        watched.asked = time.monotonic()
        if watched.held_on is not connection:
            watched.held_on = connection
            try:
                if not connection.stateless:
                    await connection.ask("resources/subscribe", {"uri": uri}, seconds)
            except BaseException:
                self._watched.pop(uri, None)
                raise
            self._tasks.spawn(self._hold(connection, uri, watched))
        return watched.updates

    async def watch(self, connection: Connection, uri: str, seen: int) -> int:
        await self.subscribe(connection, uri, POLL_SEC)
        watched = self._watched[uri]
        if watched.updates == seen:
            updated: asyncio.Future[Any] = asyncio.create_task(watched.updated.wait())
            try:
                await asyncio.wait([updated, connection.lost], timeout=POLL_SEC, return_when=asyncio.FIRST_COMPLETED)
            finally:
                updated.cancel()
        return watched.updates

    async def _hold(self, connection: Connection, uri: str, watched: _Watched) -> None:
        """However this ends, the resource is forgotten, so the next request for it subscribes again."""
        async with Tasks() as tasks:
            if connection.stateless:
                tasks.supervise(listen_forever(connection, {"resourceSubscriptions": [uri]}))
            try:
                while not connection.lost.done() and time.monotonic() - watched.asked < 2 * POLL_SEC:
                    await asyncio.wait([connection.lost], timeout=POLL_SEC)
            finally:
                if watched.held_on is connection and self._watched.get(uri) is watched:
                    del self._watched[uri]
        if not connection.stateless:
            with suppress(Failed):
                await connection.ask("resources/unsubscribe", {"uri": uri}, POLL_SEC)
