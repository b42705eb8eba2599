"""One HTTP response. It is JSON, unless something must be said before the result: then it becomes an event stream."""

import asyncio
from collections import deque
from collections.abc import Callable

from starlette.types import Receive, Send

from services.gateway.mcp.jsonrpc import Json, as_event, encode
from services.lib.net.request_bodies import wait_for_disconnect

MAX_BACKLOG = 1000
MAX_BACKLOG_BYTES = 4 << 20
"""One message may pass this, so that none is too large to be sent."""
WATCH_AFTER_SEC = 0.05
"""Most calls end sooner, and are spared the cost of watching their connection."""
PING_SEC = 15

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class McpResponse:
    def __init__(self, receive: Receive, send: Send, can_stream: bool) -> None:
        self._receive = receive
        self._send = send
        self.can_stream = can_stream
        self.headers: list[tuple[bytes, bytes]] = []
        self.sent = 0
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        self._writer: asyncio.Task[None] | None = None
        self._watcher: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._ending = False

    def notify(self, message: Json) -> None:
        """Sends a message ahead of the result. It is dropped for a client that can't or won't read it."""
        self.write(as_event(message))

    async def deliver(self, message: Json) -> None:
        """Sends a message that somebody waits for. It is not dropped, but waits for room."""
        while self._is_full and not self._ending:
            self._has_room.clear()
            await self._has_room.wait()
        self.notify(message)

    @property
    def _is_full(self) -> bool:
        return len(self._backlog) >= MAX_BACKLOG or self._backlog_bytes >= MAX_BACKLOG_BYTES

    def write(self, data: bytes) -> None:
        if not self.can_stream or self._ending:
            return
        if not self._writer:
            self._has_events = asyncio.Event()
            self._has_room = asyncio.Event()
            self._writer = asyncio.create_task(self._stream())
        if not self._is_full:
            self._backlog_bytes += len(data)
            self._backlog.append(data)
            self._has_events.set()

    def on_hang_up(self, act: Callable[[], object]) -> None:
        async def watch() -> None:
            await wait_for_disconnect(self._receive)
            act()

        def begin() -> None:
            self._watcher = asyncio.create_task(watch())

        self.stop_watching()
        self._watcher = asyncio.get_running_loop().call_later(WATCH_AFTER_SEC, begin)

    def stop_watching(self) -> None:
        if self._watcher:
            self._watcher.cancel()

    async def finish(self, answer: Json | list[Json] | None, status: int = 200) -> None:
        if self._ending:
            return None
        self.stop_watching()
        self._ending = True
        if self._writer:
            if answer:
                self._backlog.append(as_event(answer))
            self._has_events.set()
            return await self._writer
        body = encode(answer) if answer else b""
        self.sent += len(body)
        content_type = [(b"content-type", b"application/json")] if body else []
        headers = [*content_type, (b"content-length", b"%d" % len(body)), (b"cache-control", b"no-store")]
        await self._send({"type": "http.response.start", "status": status, "headers": headers + self.headers})
        await self._send({"type": "http.response.body", "body": body})

    async def cut(self) -> None:
        """Ends a stream at once, and drops what it had yet to send."""
        self.stop_watching()
        if self._writer and not self._writer.done():
            self._ending = True
            self._backlog.clear()
            self._has_room.set()
            self._has_events.set()
            await asyncio.wait([self._writer], timeout=0.1)
            self._writer.cancel()

    async def _stream(self) -> None:
        await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS + self.headers})
        while self._backlog or not self._ending:
            try:
                async with asyncio.timeout(PING_SEC):
                    await self._has_events.wait()
            except TimeoutError:
                self.write(b": ping\n\n")
            self._has_events.clear()
            while self._backlog:
                data = self._backlog.popleft()
                self.sent += len(data)
                self._backlog_bytes -= len(data)
                self._has_room.set()
                await self._send({"type": "http.response.body", "body": data, "more_body": True})
        await self._send({"type": "http.response.body", "body": b""})
