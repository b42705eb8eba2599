"""Keeps one connected machine's entry in the catalogue up to date, at a pace that the machine can't force."""

import asyncio
import time
from collections.abc import Callable

from msgspec.structs import replace

from bus_schema.catalogue import Offer, Presence
from services.lib.net.rate_limit import TokenBucket
from services.lib.tools import Failed
from services.shell_hub.claims import Claim, Claims

CHANGES_PER_SEC, CHANGES_AT_ONCE = 0.5, 20


class Announcer:
    def __init__(self, target: str, presence: Presence, said: Offer, vet: Callable[[Offer], Offer]) -> None:
        self._vet: Callable[[Offer], Offer] = lambda offer: replace(vet(offer), target=target, presence=presence)
        self._said = said
        self._stale = asyncio.Event()
        self._renew()

    def update(self, said: Offer) -> None:
        self._said = said
        self._stale.set()

    def vet_again(self) -> None:
        self._stale.set()

    def _renew(self) -> None:
        self.offer = self._vet(self._said)
        self.tools = {spec.name for spec in self.offer.tools}

    async def run(self, claims: Claims, claim: Claim) -> None:
        changes = TokenBucket(CHANGES_PER_SEC, CHANGES_AT_ONCE)
        stored = self.offer
        while await self._stale.wait():
            await asyncio.sleep(changes.borrow())
            self._stale.clear()
            self._renew()
            if self.offer != stored:
                try:
                    await claims.update(claim, self.offer, "changed")
                    stored = self.offer
                except Failed:
                    self._stale.set()


def away(offer: Offer) -> Offer:
    assert offer.presence
    return replace(offer, presence=replace(offer.presence, online=False, since=time.time()))
