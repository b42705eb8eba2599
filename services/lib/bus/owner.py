"""The owner's way in: straight onto the bus, never through the gateway's port."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bus_schema.base import Reply, Request
from services.lib.bus import Bus, BusDown
from services.lib.bus.connection import CommandFailed
from services.lib.config.addresses import own_redis_url, saved_addresses
from services.lib.config.layers import load
from services.lib.tools import NotStarted
lazy from services.lib.net.gateway_client import saved_login


@asynccontextmanager
async def owner_bus() -> AsyncIterator[Bus]:
    """Raises `NotStarted` at once where no bridge runs."""
    found = None if "HAWSER_REDIS_URL" in os.environ else saved_addresses()
    if not found:
        settings = load()
        found = {"redis_url": settings.redis_url or "", "redis_prefix": settings.redis_prefix}
    bus = Bus(found["redis_url"] or own_redis_url(), found["redis_prefix"], "owner")
    try:
        await bus.read("PING", patience=0)
    except BusDown as down:
        if found["redis_url"] or isinstance(down, CommandFailed):
            raise
        raise NotStarted(_no_bridge()) from None
    async with bus:
        yield bus


def _no_bridge() -> str:
    if login := saved_login():
        return (
            f"No bridge is running here. This machine has joined the one at {login['gateway']}: run this command "
            "there. Here, `hawser whoami` shows the link."
        )
    return "No bridge is running. Start one with `hawser up`."


def ask[R: Reply](target: str, request: Request[R], timeout: float = 15) -> R:
    """Makes one request as the owner, from a command that is otherwise not async."""

    async def once() -> R:
        async with owner_bus() as bus:
            return await bus.call(target, request, timeout=timeout)

    return asyncio.run(once())
