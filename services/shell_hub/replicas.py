"""Which hubs are alive. Each keeps a key from expiring, and names itself in the links that it holds."""

import asyncio
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress

from services.lib.bus import Bus
from services.lib.tools import Failed

RENEW_SEC = 3
GONE_SEC = 15
"""This is long enough for the machines of a lost hub to reach another, so that their calls only wait."""
LEFT_SEC = 45
"""It takes longer after a hub was told to stop, which must cost no call even where thousands have to move."""


def new_link_id(bus: Bus) -> str:
    return f"{bus.instance}/{secrets.token_hex(6)}"


def hub_of(link_id: str) -> str:
    return link_id.partition("/")[0]


class Replicas:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._key = bus.key("alive", bus.instance)
        self._alive_since = time.monotonic()

    async def renew_forever(self) -> None:
        try:
            while True:
                with suppress(Failed):
                    if not await self._bus.read("EXISTS", self._key):
                        self._alive_since = time.monotonic()
                    await self._renew(GONE_SEC)
                await asyncio.sleep(RENEW_SEC)
        finally:
            with suppress(Failed, TimeoutError):
                await asyncio.wait_for(self._renew(LEFT_SEC, patience=0), 1)

    async def _renew(self, seconds: int, patience: float = RENEW_SEC) -> None:
        step = self._bus.step()
        step.write("DEL", self._key)  # A first write that frees memory lets the step pass a full Redis.
        step.write("SET", self._key, 1, "EX", seconds)
        await self._bus.commit(step, patience)

    async def gone_among(self, hubs: Iterable[str]) -> set[str]:
        """Finds none just after this hub's own key lapsed: an outage of Redis or a jump of its clock ends them all."""
        named = list({*hubs})
        own, *found = await self._bus.read("MGET", self._key, *(self._bus.key("alive", hub) for hub in named))
        if not own or time.monotonic() - self._alive_since < RENEW_SEC + 1:
            return set()
        return {hub for hub, alive in zip(named, found, strict=True) if not alive}
