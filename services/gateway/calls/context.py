"""What the parts of the gateway share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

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


@dataclass
class Gateway:
    bus: Bus
    settings: LiveSettings
    catalogue: Catalogue
    keys: Keys
    usage: Usage
    pause: Pause
    approvals: Approvals
    toolbox: Toolbox
    clock: Clock
    unwrappers: dict[str, Callable[[Key, Route], Route]] = field(default_factory=dict)
    """For each tool that only stands for another call, this gives that call's route."""
    closing: bool = False  # calls in flight then go on without this process
    leaving: asyncio.Future[None] = field(default_factory=asyncio.Future)
    """This is done soon after `closing`, when a caller that still waits must get its job's id."""
    _router: Router | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.catalogue.on_change(lambda: setattr(self, "_router", None))

    def close(self) -> None:
        self.closing = True
        self.leaving.get_loop().call_later(LAST_CALLS_SEC, self.leaving.set_result, None)

    @property
    def router(self) -> Router:
        self._router = self._router or Router(self.catalogue.offers)
        return self._router

    @classmethod
    async def open(cls, bus: Bus, settings: LiveSettings, clock: Clock | None = None) -> Gateway:
        clock = clock or Clock()
        toolbox = Toolbox()
        pause = Pause(bus)
        await pause.install(toolbox)
        approvals = Approvals(bus, settings, pause, clock)
        approvals.install(toolbox)
        catalogue = await Catalogue(bus).open()
        keys = await Keys(bus).open()
        return cls(bus, settings, catalogue, keys, Usage(bus, settings), pause, approvals, toolbox, clock)
