"""Reads what a running bridge's workers and machines offer."""

import asyncio

from bus_schema.catalogue import Offer
from services.lib.bus import Catalogue
from services.lib.bus.owner import owner_bus


def read_offers() -> dict[str, Offer]:
    async def read() -> dict[str, Offer]:
        async with owner_bus() as bus:
            return (await Catalogue(bus).open()).offers

    return asyncio.run(read())
