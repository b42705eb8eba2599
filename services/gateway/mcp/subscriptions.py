"""Tells clients that listen when a list of theirs changes, or a resource that they watch."""

import asyncio
from dataclasses import dataclass, field

from bus_schema.keys import Key
from bus_schema.mcp import WatchResource
from bus_schema.mcp_protocol import INTERNAL_ERROR
from services.gateway.calls.context import Gateway
from services.gateway.mcp.jsonrpc import Json, RpcError, notification
from services.gateway.mcp.response import McpResponse
from services.gateway.mcp.views import Source, Views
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
    digests: dict[str, str] = field(default_factory=dict)
    resources: dict[str, tuple[Source, int]] = field(default_factory=dict)  # with their counts of updates
    stream: McpResponse | None = None
    hung_up: asyncio.Event | None = None  # ends that stream

    def notify(self, method: str, params: Json | None = None) -> None:
        if self.stream:
            self.stream.notify(notification(method, (params or {}) | ({"_meta": self.meta} if self.meta else {})))

    def hang_up(self) -> None:
        if self.hung_up:
            self.hung_up.set()


class Subscriptions:
    def __init__(self, gateway: Gateway, views: Views) -> None:
        self._gateway = gateway
        self._views = views
        self._open: dict[Listener, Key] = {}
        self._watched: dict[tuple[Source, str], int] = {}  # with the latest count of updates
        self._due = False
        gateway.catalogue.on_change(self._schedule_comparison)
        gateway.bus.supervise(self._hang_up_at_closing())

    async def hold(self, key: Key, listener: Listener, response: McpResponse, first_event: bytes) -> None:
        """Keeps a stream open until either end hangs up. It replaces the listener's earlier one, which may be dead."""
        if listener not in self._open and sum(each.id == key.id for each in self._open.values()) >= STREAMS_PER_KEY:
            raise RpcError(INTERNAL_ERROR, f"This key has {STREAMS_PER_KEY} streams open, its limit.", status=429)
        listener.hang_up()
        listener.stream = response
        hung_up = listener.hung_up = asyncio.Event()
        self._open[listener] = key
        try:
            response.on_hang_up(hung_up.set)
            response.write(first_event)
            self._compare(listener, key)
            self.watch(listener)
            await hung_up.wait()
        finally:
            if listener.stream is response:
                listener.stream = None
                del self._open[listener]

    def watch(self, listener: Listener) -> None:
        if not listener.stream:
            return
        for uri, (source, seen) in listener.resources.items():
            if (source, uri) not in self._watched:
                self._watched[source, uri] = seen
                self._gateway.bus.spawn(self._follow(source, uri, seen))
            elif seen < self._watched[source, uri]:  # It came while this listener had no stream.
                self._notify_of_update(listener, source, uri)

    def _notify_of_update(self, listener: Listener, source: Source, uri: str) -> None:
        if not self._gateway.pause.paused:
            listener.resources[uri] = source, self._watched[source, uri]
            listener.notify("resources/updated", {"uri": uri})

    def _schedule_comparison(self) -> None:
        if self._open and not self._due:
            self._due = True
            asyncio.get_running_loop().call_later(SETTLE_SEC, self._compare_all)

    def _compare_all(self) -> None:
        self._due = False
        for listener, key in self._open.items():
            self._compare(listener, key)

    def _compare(self, listener: Listener, key: Key) -> None:
        digests = self._views.of(key).digests
        for name in listener.lists:
            if listener.has_missed or listener.digests.get(name, digests[name]) != digests[name]:
                listener.notify(f"{name}/list_changed")
        listener.digests = dict(digests)
        listener.has_missed = False

    async def _follow(self, source: Source, uri: str, seen: int) -> None:
        def watchers() -> list[Listener]:
            return [each for each in self._open if uri in each.resources and each.resources[uri][0] == source]

        try:
            while watchers():
                try:
                    request = WatchResource(source.server, uri, seen)
                    count = (await self._gateway.bus.call(source.target, request, timeout=WATCH_SEC)).count
                except Failed:
                    await asyncio.sleep(RETRY_SEC)
                    continue
                self._watched[source, uri] = count
                if count != seen:
                    for listener in watchers():
                        self._notify_of_update(listener, source, uri)
                seen = count
                await asyncio.sleep(SETTLE_SEC)
        finally:
            del self._watched[source, uri]
            for listener in watchers():  # After a crash, they connect again rather than wait in vain.
                listener.hang_up()

    async def _hang_up_at_closing(self) -> None:
        """An open stream would hold up the end of the process."""
        while True:
            await asyncio.sleep(CLOSING_SEC)
            if self._gateway.closing:
                for listener in self._open:
                    listener.hang_up()
