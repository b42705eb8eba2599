"""Whether a tool call would work just now."""

import asyncio
import time

from bus_schema.calls import Describe
from bus_schema.streams import GATEWAY
from services.gateway.calls.context import Gateway
from services.lib.tools import Failed

ANSWER_SEC = 2
GOOD_FOR_SEC = 0.25


class Health:
    """Anybody may ask, so askers share one probe."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._probe: asyncio.Task[bool] | None = None
        self._probed = 0.0

    async def is_good(self) -> bool:
        targets = (GATEWAY, *self._gateway.settings.now.gateway.wait_for)
        for offer in map(self._gateway.catalogue.offers.get, targets):
            if not offer or (offer.presence and not offer.presence.online):
                return False
        if not self._probe or (self._probe.done() and time.monotonic() - self._probed > GOOD_FOR_SEC):
            self._probe = self._gateway.bus.spawn(self._all_answer(*targets))
            self._probed = time.monotonic()
        return await asyncio.shield(self._probe)

    async def _all_answer(self, *targets: str) -> bool:
        asked = [self._gateway.bus.call(target, Describe(), timeout=ANSWER_SEC) for target in targets]
        return not any(isinstance(each, Failed) for each in await asyncio.gather(*asked, return_exceptions=True))
