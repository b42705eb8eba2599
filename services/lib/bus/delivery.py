"""One stream entry in a worker's hands."""

import asyncio
import logging
import math
from typing import Any

from bus_schema.base import OWNER, Envelope, Note, Reply
from bus_schema.calls import Failure
from services.lib.bus.bus import Bus, StepFailed
from services.lib.bus.connection import BusDown
from services.lib.bus.step import Step
from services.lib.tools import Call, Conflict

log = logging.getLogger(__name__)

GROUP = "workers"


class Delivery(Call):
    """A handler may add to `step`. That is committed together with its reply, unless the reply is a failure."""

    def __init__(self, bus: Bus, stream: str, entry: bytes, data: bytes, envelope: Envelope[Any], again: bool) -> None:
        super().__init__(envelope, lambda note: bus.spawn(self._send_note(note)))
        self.bus = bus
        self.stream, self.entry, self.data = stream, entry, data
        self.again = again
        """It was handed out before, to a worker that may have begun it."""
        self.step = bus.step()
        self.settled = False

    async def _send_note(self, note: Note) -> None:
        step = self.bus.step()
        step.tell(self.envelope, note)
        await self.bus.commit(step)

    async def settle(self, reply: Reply) -> bool:
        """Commits the step with the reply. The serving loop does so after the handler, unless the handler has.

        On `Conflict` nothing was written, and `step` is a fresh one.
        """
        forwarding = reply.forwarding(self.data)
        step = self.bus.step() if forwarding or isinstance(reply, Failure) else self.step
        self.step = self.bus.step()
        if forwarding:
            step.send(self.bus.envelope(*forwarding, OWNER, math.inf))
        else:
            step.end(self.envelope, reply)
        return await self.acknowledge(step)

    async def acknowledge(self, step: Step) -> bool:
        """Commits `step` as this delivery's end. Returns False if another worker came first, or if the step failed."""
        step.acknowledge(self.stream, GROUP, self.entry)
        task, self.task = self.task, None  # It is too late to stop the call.
        while True:
            try:
                applied = await self.bus.commit(step, patience=math.inf)
            except Conflict:
                self.task = task
                raise
            except StepFailed as error:
                step = self.bus.step()
                step.ignore_errors()
                step.end(self.envelope, error.failure)
                await self.acknowledge(step)
                return False
            except BusDown as down:  # Redis refuses writes, as on a full disk.
                log.warning("a reply can't be stored yet: %s", down.cause, extra={"call": self.id})
                await asyncio.sleep(1)
            else:
                self.settled = True
                return applied
