"""One stream entry in a worker's hands."""

import asyncio
import logging
import math
from typing import Any

from bus_schema.base import OWNER, Envelope, Note, Reply
from bus_schema.calls import Failure, Hold, NeedsApproval
from bus_schema.streams import GATEWAY
from services.lib.bus.bus import Bus
from services.lib.bus.connection import BusDown
from services.lib.tools import Call
from services.lib.tools.errors import Conflict

log = logging.getLogger(__name__)

GROUP = "workers"


class Delivery(Call):
    """A handler may add to `step`. That is committed together with its reply, unless the reply is a failure."""

    def __init__(self, bus: Bus, stream: str, entry: bytes, data: bytes, envelope: Envelope[Any], again: bool) -> None:
        super().__init__(envelope, self._notify)
        self.bus, self.stream, self.entry, self.data = bus, stream, entry, data
        self.again = again
        """It was handed out before, to a worker that may have begun it."""
        self.step = bus.step()
        self.settled = False

    def _notify(self, note: Note) -> None:
        step = self.bus.step()
        step.tell(self.envelope, note)
        self.bus.spawn(self.bus.commit(step))

    async def settle(self, reply: Reply) -> bool:
        """Commits the step with the reply and the acknowledgement. False if another worker did so first.

        The serving loop does this after the handler. A handler that must act after the commit calls it itself.
        On `Conflict` nothing was written, and `step` is a fresh one.
        """
        step, self.step = self.step, self.bus.step()
        if isinstance(reply, Failure | NeedsApproval):
            step = self.bus.step()
        step.acknowledge(self.stream, GROUP, self.entry)
        if isinstance(reply, NeedsApproval):
            step.send(self.bus.envelope(GATEWAY, Hold(self.data, reply), OWNER, math.inf))
        else:
            step.end(self.envelope, reply)
        task, self.task = self.task, None  # Too late to stop it now.
        while True:
            try:
                applied = await self.bus.commit(step, patience=math.inf)
            except Conflict:
                self.task = task
                raise
            except BusDown as down:  # Redis refuses writes, as on a full disk.
                log.warning("a reply can't be stored yet: %s", down.cause, extra={"call": self.id})
                await asyncio.sleep(1)
            else:
                self.settled = True
                return applied
