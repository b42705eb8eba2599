"""What the parts of the gateway share."""

import asyncio
from collections.abc import Callable

from bus_schema.keys import Key
from services.gateway.access.keys import Keys
from services.gateway.access.usage import Usage
from services.gateway.calls.approvals import Approvals
from services.gateway.calls.clock import Clock
from services.gateway.calls.pause import Pause
from services.gateway.calls.routing import Route, Router
from services.lib.bus import Bus, Catalogue
from services.lib.config.live import LiveSettings
from services.lib.net.http_server import LAST_REQUEST_SEC
from services.lib.tools import Toolbox

LAST_CALLS_SEC = LAST_REQUEST_SEC + 0.3
"""This ends after the last request has come, so that none is turned into a job as it arrives."""


class Gateway:
    def __init__(self, bus: Bus, settings: LiveSettings, clock: Clock | None = None) -> None:
        self.bus = bus
        self.settings = settings
        self.clock = clock or Clock()
        self.toolbox = Toolbox()
        self.catalogue = Catalogue(bus)
        self.keys = Keys(bus)
        self.usage = Usage(bus, settings)
        self.pause = Pause(bus)
        self.approvals = Approvals(bus, settings, self.pause, self.clock)
        self.unwrappers: dict[str, Callable[[Gateway, Key, Route], Route]] = {}
        """For each tool that only stands for another call, this gives that call's route."""
        self.closing = False  # Calls in flight then go on without this process.
        self.leaving: asyncio.Future[None] = asyncio.Future()
        """This is done soon after `closing`, when a caller that still waits must get its job's id."""
        self._router: Router | None = None
        self.catalogue.on_change(lambda: setattr(self, "_router", None))

    async def open(self) -> Gateway:
        await self.pause.install(self.toolbox)
        self.approvals.install(self.toolbox)
        await self.catalogue.open()
        await self.keys.open()
        return self

    def close(self) -> None:
        self.closing = True
        self.leaving.get_loop().call_later(LAST_CALLS_SEC, self.leaving.set_result, None)

    @property
    def router(self) -> Router:
        self._router = self._router or Router(self.catalogue.offers)
        return self._router
