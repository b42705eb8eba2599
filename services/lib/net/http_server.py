"""Serves HTTP from a worker."""

import asyncio
import errno
import logging
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

import uvicorn
from starlette.types import ASGIApp

from services.lib.net.connection_limits import KEEP_ALIVE_SEC, Connection, most_connections
from services.lib.tools.errors import Failed

LAST_REQUEST_SEC = 1
GRACE_SEC = 3
"""With the last request, this stays within the 5 s that the launcher gives a worker."""
TICKS_PER_SEC = 10
_PROBLEMS: dict[int | None, str] = {
    errno.EADDRINUSE: "(address already in use). Free it, or pick another with {}",
    errno.EACCES: "(permission denied). Pick one above 1023 with {}",
}


def listen(host: str, port: int, flag: str) -> socket.socket:
    """Returns a listening socket. `flag` is how the owner picks another port."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        problem = _PROBLEMS.get(error.errno, "(this machine has no such address). Check --host")
        raise Failed(f"Can't listen on port {port} of {host} {problem.format(flag)}.") from None


class _Server(uvicorn.Server):
    @property
    def _connections(self) -> list[Connection]:
        return cast(list[Connection], list(self.server_state.connections))

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The process handles signals itself.

    async def on_tick(self, counter: int) -> bool:
        if counter % TICKS_PER_SEC == 0:
            now = time.monotonic()
            for connection in self._connections:
                connection.check_pace(now)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """A proxy tries elsewhere when it is refused, but not when an idle connection closes under its request.

        So the port closes first, and for a moment each open connection is still good for one more request. uvicorn's
        `timeout_lame_duck` keeps the port open instead, and always waits its whole time.
        """
        for server in self.servers:
            server.close()
        self.server_state.lame_duck = True  # This retires a connection that is accepted but not yet made.
        for connection in self._connections:
            connection.retire(LAST_REQUEST_SEC)
        give_up = time.monotonic() + LAST_REQUEST_SEC
        while any(each.awaits_request for each in self._connections) and time.monotonic() < give_up:
            await asyncio.sleep(0.02)
        await super().shutdown(sockets)


async def serve_http(app: ASGIApp, listener: socket.socket, on_closing: Callable[[], object] = lambda: None) -> None:
    """Serves until cancelled, then lets requests in flight finish for a moment."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,  # An address may hold a key.
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SEC,
        timeout_graceful_shutdown=GRACE_SEC,
    )
    logging.getLogger("uvicorn.error").setLevel(logging.ERROR)  # Anybody can cause its warnings, at any rate.
    most_connections()
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        on_closing()
        server.should_exit = True
        await serving
