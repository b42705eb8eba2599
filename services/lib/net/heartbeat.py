"""Notices a dead peer on a WebSocket.

Any byte counts as a sign of life. The library's own keepalive waits for a pong, which a large frame on a slow line
holds up until a healthy connection is cut. Overriding `keepalive` is undocumented, so the library's version is pinned.
"""

import asyncio
from contextlib import suppress

from websockets.asyncio.connection import Connection
from websockets.exceptions import ConnectionClosed

from services.lib.net.write_buffer import buffered

PING_SEC = 5.0
MISSED_PINGS = 3


class Heartbeat(Connection):
    _missed = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(buffered(transport))

    def data_received(self, data: bytes) -> None:
        self._missed = 0
        super().data_received(data)

    async def keepalive(self) -> None:
        """The library runs this while the connection is open."""
        loop = asyncio.get_running_loop()
        while self._missed < MISSED_PINGS:
            self._missed += 1
            due = loop.time() + PING_SEC
            with suppress(TimeoutError, ConnectionClosed):
                await asyncio.wait_for(self.ping(), PING_SEC)  # Sending waits while the peer takes nothing.
            await asyncio.sleep(due - loop.time())
        self.transport.abort()
