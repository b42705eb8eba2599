"""Keeps one connected machine's entry in the catalogue up to date, at a pace that the machine can't force."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from bus_schema.catalogue import Offer, Presence
from services.lib.net.rate_limit import TokenBucket
from services.lib.tools import Failed
from services.shell_hub.claims import Claim, Names

CHANGES_PER_SEC, CHANGES_AT_ONCE = 0.5, 20


class Announcer:
    def __init__(self, target: str, presence: Presence, said: Offer, vet: Callable[[Offer], Offer]) -> None:
        self._target, self._presence, self._said, self._vet = target, presence, said, vet
        self._stale = asyncio.Event()
        self._renew()

    def hear(self, said: Offer) -> None:
        self._said = said
        self._stale.set()

    def vet_again(self) -> None:
        self._stale.set()

    def _renew(self) -> None:
        self.offer = replace(self._vet(self._said), target=self._target, presence=self._presence)
        self.tools = {spec.name for spec in self.offer.tools}

    async def run(self, names: Names, claim: Claim) -> None:
        allowance, stored = TokenBucket(CHANGES_PER_SEC, CHANGES_AT_ONCE), self.offer
        while await self._stale.wait():
            await asyncio.sleep(allowance.borrow())
            self._stale.clear()
            self._renew()
            if self.offer != stored:
                with suppress(Failed):
                    await names.update(claim, self.offer, "changed")
                    stored = self.offer
                    continue
                self._stale.set()


def away(offer: Offer) -> Offer:
    assert offer.presence
    return replace(offer, presence=replace(offer.presence, online=False, since=time.time()))
