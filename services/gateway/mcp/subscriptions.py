"""Tells clients that listen when a list of theirs changes, or a resource that they watch."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from bus_schema.keys import Key
from bus_schema.mcp import WatchResource
from bus_schema.mcp_protocol import INTERNAL_ERROR
from services.gateway.calls.context import Gateway
from services.gateway.mcp.jsonrpc import Json, RpcError, notification
from services.gateway.mcp.response import Exchange
from services.gateway.mcp.views import Place, Views
from services.lib.tools import Failed

LISTS = ("tools", "prompts", "resources")
STREAMS_PER_KEY = 256
SETTLE_SEC = 0.02
WATCH_SEC = 45
RETRY_SEC = 1
CLOSING_SEC = 0.25


@dataclass(eq=False)
class Listener:
    lists: tuple[str, ...] = LISTS
    meta: Json | None = None
    has_missed: bool = False  # it listened to an earlier process
    marks: dict[str, str] = field(default_factory=dict)
    resources: dict[str, tuple[Place, int]] = field(default_factory=dict)  # with their counts of updates
    stream: tuple[Exchange, asyncio.Event] | None = None

    @property
    def is_open(self) -> bool:
        return self.stream is not None

    def tell(self, method: str, params: Json | None = None) -> None:
        if self.stream:
            self.stream[0].tell(notification(method, (params or {}) | ({"_meta": self.meta} if self.meta else {})))

    def hang_up(self) -> None:
        if self.stream:
            self.stream[1].set()


class Changes:
    def __init__(self, gateway: Gateway, views: Views) -> None:
        self._gateway, self._views = gateway, views
        self._open: dict[Listener, Key] = {}
        self._watched: dict[tuple[Place, str], int] = {}  # with the latest count of updates
        self._due = self._tending = False
        gateway.catalogue.on_change(self._plan)

    async def hold(self, key: Key, listener: Listener, exchange: Exchange, begin: Callable[[], object]) -> None:
        """Keeps a stream open until either end hangs up. It replaces the listener's earlier one, which may be dead."""
        if listener not in self._open and sum(each.id == key.id for each in self._open.values()) >= STREAMS_PER_KEY:
            raise RpcError(INTERNAL_ERROR, f"This key has {STREAMS_PER_KEY} streams open, its limit.", status=429)
        listener.hang_up()
        stream = listener.stream = exchange, asyncio.Event()
        self._open[listener] = key
        try:
            exchange.on_hang_up(stream[1].set)
            begin()
            self._compare(listener, key)
            self.watch(listener)
            if not self._tending:
                self._tending = True
                self._gateway.bus.spawn(self._hang_up_at_closing())
            await stream[1].wait()
        finally:
            if listener.stream is stream:
                listener.stream = None
                del self._open[listener]

    def watch(self, listener: Listener) -> None:
        for uri, (place, seen) in listener.resources.items() if listener.is_open else ():
            if (place, uri) not in self._watched:
                self._watched[place, uri] = seen
                self._gateway.bus.spawn(self._follow(place, uri, seen))
            elif seen < self._watched[place, uri]:  # It came while this listener had no stream.
                self._tell_of_update(listener, place, uri)

    def _tell_of_update(self, listener: Listener, place: Place, uri: str) -> None:
        if not self._gateway.pause.paused:
            listener.resources[uri] = place, self._watched[place, uri]
            listener.tell("resources/updated", {"uri": uri})

    def _plan(self) -> None:
        if self._open and not self._due:
            self._due = True
            asyncio.get_running_loop().call_later(SETTLE_SEC, self._compare_all)

    def _compare_all(self) -> None:
        self._due = False
        for listener, key in self._open.items():
            self._compare(listener, key)

    def _compare(self, listener: Listener, key: Key) -> None:
        marks = self._views.of(self._gateway.router, key).marks
        for name in listener.lists:
            if listener.has_missed or listener.marks.get(name, marks[name]) != marks[name]:
                listener.tell(f"{name}/list_changed")
        listener.marks, listener.has_missed = dict(marks), False

    async def _follow(self, place: Place, uri: str, seen: int) -> None:
        def watchers() -> list[Listener]:
            return [each for each in self._open if uri in each.resources and each.resources[uri][0] == place]

        try:
            while watchers():
                try:
                    request = WatchResource(place.server, uri, seen)
                    count = (await self._gateway.bus.call(place.target, request, timeout=WATCH_SEC)).count
                except Failed:
                    await asyncio.sleep(RETRY_SEC)
                    continue
                self._watched[place, uri] = count
                for listener in watchers() if count != seen else ():
                    self._tell_of_update(listener, place, uri)
                seen = count
                await asyncio.sleep(SETTLE_SEC)
        finally:
            del self._watched[place, uri]

    async def _hang_up_at_closing(self) -> None:
        """An open stream would hold up the end of the process."""
        while self._open:
            await asyncio.sleep(CLOSING_SEC)
            for listener in self._open if self._gateway.closing else ():
                listener.hang_up()
        self._tending = False
