"""The daemon's end of the link: dial, say hello, and pass frames."""

import asyncio
import logging
import random
import time

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from bus_schema.codec import Undecodable, decode_frame, encode
from bus_schema.link import MAX_FRAME, Frame, Hello, Refused, Run, Settled, Stop, Welcome
from bus_schema.streams import machine_target
from services.machine.context import Machine
from services.machine.journal import Journal
from services.machine.runner import Runner
from services.toolkit import Failed

log = logging.getLogger(__name__)

FIRST_RETRY_SEC = 0.02
LONGEST_RETRY_SEC = 0.5


class Link:
    def __init__(self, machine: Machine, journal: Journal) -> None:
        self._machine = machine
        self._outbox: asyncio.Queue[Frame] | None = None
        self._runner = Runner(machine, journal, self.send)

    def send(self, frame: Frame) -> None:
        """Dropped while the link is down: the hub sends each unanswered call again."""
        if self._outbox is not None:
            self._outbox.put_nowait(frame)

    async def hold(self, url: str, secret: str) -> None:
        """Keeps the link up until cancelled or refused."""
        wait = FIRST_RETRY_SEC
        while True:
            try:
                async with connect(
                    url,
                    additional_headers={"Authorization": f"Bearer {secret}"},
                    proxy=None,
                    compression=None,
                    max_size=MAX_FRAME,
                    close_timeout=1,
                ) as socket:
                    wait = FIRST_RETRY_SEC
                    await self._talk(socket)
            except (OSError, WebSocketException, Undecodable) as error:
                log.debug("the link is down: %s", error)
            await asyncio.sleep(wait * random.uniform(0.5, 1))
            wait = min(wait * 1.5, LONGEST_RETRY_SEC)

    async def _talk(self, socket: ClientConnection) -> None:
        self._outbox = asyncio.Queue()
        spawn = self._machine.tasks.spawn
        helpers = spawn(self._keep_hub_told()), spawn(self._write(socket, self._outbox))
        try:
            while True:
                self._receive(decode_frame(await socket.recv(decode=False)))
        finally:
            self._outbox = None
            for helper in helpers:
                helper.cancel()

    def _receive(self, frame: Frame) -> None:
        match frame:
            case Run():
                self._runner.start(frame)
            case Stop():
                self._runner.stop(frame.call, frame.reason)
            case Settled():
                self._runner.settle(frame.calls)
            case Welcome():
                self._runner.clock_lead = time.time() - frame.now
            case Refused():
                raise Failed(frame.reason)

    async def _write(self, socket: ClientConnection, outbox: asyncio.Queue[Frame]) -> None:
        try:
            while True:
                await socket.send(encode(await outbox.get()))
        except WebSocketException:
            return

    async def _keep_hub_told(self) -> None:
        machine, told = self._machine, None
        while True:
            machine.toolbox.changed.clear()
            if (offer := machine.toolbox.offer(machine_target(machine.name))) != told:
                self.send(Hello(machine.name, told := offer))
            await machine.toolbox.changed.wait()
