"""Reaches a server, and finds out which transport and revision it speaks."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from bus_schema.mcp_protocol import HANDSHAKE_REVISIONS, STATELESS_REVISION
from services.lib.config.servers import Server
from services.lib.tools import Failed
from services.lib.upstreams.connection import CLIENT, Connection, Rejected
from services.lib.upstreams.launch import Launch
from services.lib.upstreams.messages import Json, object_in
from services.lib.upstreams.stdio import Stdio
lazy from services.lib.upstreams.http import Sse, Streamable, WrongTransport

# `roots` is left out: a shared server has no one client, and some would drop the folders that their owner gave them.
CAPABILITIES: Json = {"sampling": {}, "elicitation": {"form": {}, "url": {}}}


@asynccontextmanager
async def dial(
    connection: Connection, server: Server, launch: Launch, folder: Path, schema_of: Callable[[str], Json]
) -> AsyncIterator[None]:
    """`folder` is where a server with no `cwd` runs: not in a root, where agents could plant what it loads."""
    if server.command:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        connection.transport = Stdio(server.name, launch, launch.cwd or str(folder), connection)
    else:
        # The module is slow to load and seldom needed, so a thread loads it on first use.
        await asyncio.to_thread(importlib.import_module, "services.lib.upstreams.http")
        connection.transport = Streamable(launch, connection, schema_of)
    try:
        try:
            async with asyncio.timeout(server.timeout_sec):
                await connection.transport.open()
                if server.command:
                    await _negotiate(connection, server)
                else:
                    await _negotiate_over_http(connection, server, launch)
        except TimeoutError:
            said = connection.transport.stderr_tail() if isinstance(connection.transport, Stdio) else ""
            raise Failed(f"It did not finish starting in {server.timeout_sec:g} s (`timeout_sec`){said}") from None
        yield
    finally:
        connection.lose("It was stopped")
        await connection.transport.close()


async def _negotiate_over_http(connection: Connection, server: Server, launch: Launch) -> None:
    try:
        await _negotiate(connection, server, (Rejected, WrongTransport))
    except WrongTransport:
        await connection.transport.close()
        connection.transport = Sse(launch, connection)
        await connection.transport.open()
        await _handshake(connection)


async def _negotiate(connection: Connection, server: Server, refusals: tuple[type[Failed], ...] = (Rejected,)) -> None:
    """The handshake comes first, since some older servers exit on any other opening."""
    if server.stateless:
        return await _discover(connection)
    try:
        await _handshake(connection)
    except refusals:
        with suppress(*refusals):
            return await _discover(connection)
        raise


async def _handshake(connection: Connection) -> None:
    connection.stateless = False
    hello = {"protocolVersion": HANDSHAKE_REVISIONS[-1], "capabilities": CAPABILITIES, "clientInfo": CLIENT}
    _adopt(connection, await connection.ask("initialize", hello, None))
    connection.transport.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
    if "logging" in connection.capabilities:  # Each caller's own level is applied as messages arrive.
        connection.start("logging/setLevel", {"level": "debug"})


async def _discover(connection: Connection) -> None:
    connection.stateless = True
    found = await connection.ask("server/discover", {}, None)
    if STATELESS_REVISION not in str(found.get("supportedVersions")):
        raise Rejected("It speaks no revision of MCP that Hawser knows")
    _adopt(connection, found)


def _adopt(connection: Connection, hello: Json) -> None:
    connection.capabilities = object_in(hello, "capabilities")
    connection.instructions = str(hello.get("instructions") or "")
