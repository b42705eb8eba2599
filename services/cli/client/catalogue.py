"""Reads what a running bridge's workers and machines offer."""

import asyncio

from bus_schema.catalogue import Offer
from bus_schema.streams import LOCAL, machine_target
from services.lib.bus import Catalogue
from services.lib.bus.owner import owner_bus
from services.lib.tools import NotStarted


def read_offers() -> dict[str, Offer]:
    async def read() -> dict[str, Offer]:
        async with owner_bus() as bus:
            return (await Catalogue(bus).open()).offers

    return asyncio.run(read())


def connected_machine(name: str) -> str:
    """Returns its target. A request must not wait for a machine that is away, and happen when nobody expects it."""
    name = name.lower()
    offer = read_offers().get(machine_target(name))
    if not (offer and offer.presence and offer.presence.online):
        state = "is not connected" if offer or name == LOCAL else "is not known here"
        raise NotStarted(f"The machine {name!r} {state}, so nothing was done. See `hawser machines`.")
    return offer.target
