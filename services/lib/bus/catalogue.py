"""The tool catalogue: what each target offers. It is stored, so that a list does not flicker as workers restart."""

import asyncio
import math
from collections.abc import Callable

from bus_schema.calls import Resync
from bus_schema.catalogue import Offer, OfferChanged
from bus_schema.codec import encode
from services.lib.bus.bus import Bus, decode_stored
from services.lib.bus.step import Step
from services.lib.tools import Failed, Toolbox


def catalogue_key(bus: Bus) -> str:
    return f"{bus.streams.prefix}:catalogue"


def announce(bus: Bus, step: Step, offer: Offer) -> None:
    step.write("HSET", catalogue_key(bus), offer.target, encode(offer))
    step.publish(OfferChanged(offer.target))


def withdraw(bus: Bus, step: Step, target: str) -> None:
    step.write("HDEL", catalogue_key(bus), target)
    step.publish(OfferChanged(target))


async def keep_announced(bus: Bus, target: str, toolbox: Toolbox) -> None:
    with bus.on(Resync, lambda _: toolbox.changed.set()):
        while True:
            toolbox.changed.clear()
            step = bus.step()
            announce(bus, step, toolbox.offer(target))
            try:
                await bus.commit(step)
            except Failed:
                await asyncio.sleep(1)
            else:
                await toolbox.changed.wait()


class Catalogue:
    """A copy that follows the stored one."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._listeners: list[Callable[[], object]] = []
        self.offers: dict[str, Offer] = {}

    async def open(self) -> Catalogue:
        bus = self._bus
        bus.on(OfferChanged, lambda event: bus.spawn(self._load(event.target)))
        bus.on(Resync, lambda _: bus.spawn(self._load_all()))
        await self._load_all()
        return self

    def on_change(self, listener: Callable[[], object]) -> None:
        self._listeners.append(listener)

    async def _load_all(self) -> None:
        stored = await self._bus.read("HVALS", catalogue_key(self._bus), patience=math.inf)
        self.offers = {offer.target: offer for offer in decode_stored(Offer, stored)}
        self._changed()

    async def _load(self, target: str) -> None:
        stored = await self._bus.read("HGET", catalogue_key(self._bus), target, patience=math.inf)
        if offer := stored and next(decode_stored(Offer, [stored]), None):
            self.offers[target] = offer
        else:
            self.offers.pop(target, None)
        self._changed()

    def _changed(self) -> None:
        for listener in self._listeners:
            listener()
