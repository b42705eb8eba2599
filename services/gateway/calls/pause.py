"""The owner's switch that stops every agent."""

import math

from bus_schema.approvals import PauseChanged, SetPaused
from bus_schema.calls import Resync
from services.lib.bus import Bus, Delivery
from services.lib.bus.serving import is_paused
from services.lib.bus.step import EVERY_AGENT
from services.lib.tools import Toolbox


class Pause:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self.paused = False

    async def install(self, toolbox: Toolbox) -> None:
        toolbox.on(SetPaused, self._set)
        for kind in (PauseChanged, Resync):
            self._bus.on(kind, lambda _: self._bus.supervise(self._load()))
        await self._load()

    async def _load(self) -> None:
        self.paused = await is_paused(self._bus, patience=math.inf)

    async def _set(self, request: SetPaused, call: Delivery) -> str:
        if request.paused:
            call.step.halt("the owner paused the bridge", EVERY_AGENT)
        else:
            call.step.release(EVERY_AGENT)
        call.step.publish(PauseChanged(request.paused))
        call.step.record("pause", call.caller, outcome="paused" if request.paused else "resumed")
        self.paused = request.paused
        return "Paused: running calls were stopped, and new ones are refused." if request.paused else "Resumed."
