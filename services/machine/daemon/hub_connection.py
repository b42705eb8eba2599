"""The daemon's end of the link: dial, say hello, and pass frames."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from bus_schema.base import Request
from bus_schema.calls import Failure, ToolCall
from bus_schema.catalogue import Offer
from bus_schema.codec import Undecodable, decode_frame, encode
from bus_schema.link import (
    CAPABILITY_OF_GRANT,
    MAX_FRAME,
    REFUSED_HEADER,
    Frame,
    Hello,
    Pulled,
    Refused,
    Run,
    Settled,
    Stop,
    Welcome,
    capability_for,
)
from bus_schema.streams import machine_target
from services.lib.config.loopback import is_loopback
from services.lib.net.heartbeat import Heartbeat
from services.lib.tools import Failed
from services.machine.daemon.call_runner import Runner
from services.machine.daemon.journal import Journal
from services.machine.tools.context import Machine
from services.machine.tools.transfer.pulls import Pulls

log = logging.getLogger(__name__)

OPEN_SEC = 15.0
"""For the handshake, and again for the welcome."""
FIRST_RETRY_SEC = 0.02
LONGEST_RETRY_SEC = 10
LONGEST_LOCAL_RETRY_SEC = 0.5


class _Socket(Heartbeat, ClientConnection):
    def data_received(self, data: bytes) -> None:
        if self.request is None:  # No hub speaks first, and the library fails an assertion if the peer does.
            return self.transport.abort()
        super().data_received(data)


class Link:
    def __init__(self, machine: Machine, journal: Journal) -> None:
        self._machine, self._journal = machine, journal
        self._outbox: asyncio.Queue[Frame] | None = None
        self._runner = Runner(machine, journal, self.send)
        self._runner.refusal = self._refusal
        self._pulls = machine.shared(Pulls)
        self._withheld: set[str] = set()
        self._wait = FIRST_RETRY_SEC
        self.capabilities: Collection[str] = set(CAPABILITY_OF_GRANT.values())
        """What this machine agreed to offer. No hub gets more."""
        self.trouble = "not yet dialled"
        """Why the link is down; empty while it is up."""
        self.on_change: Callable[[], object] = lambda: None

    @property
    def busy(self) -> bool:
        return bool(self._runner.running)

    def send(self, frame: Frame) -> None:
        """Dropped while the link is down: the hub sends each unanswered call again."""
        if self._outbox is not None:
            self._outbox.put_nowait(frame)

    async def hold(self, locate: Callable[[], Awaitable[str]], secret: str) -> None:
        """Keeps the link up until cancelled or refused. `locate` gives the hub's address, which may change."""
        longest = LONGEST_RETRY_SEC if self._machine.joined else LONGEST_LOCAL_RETRY_SEC
        while True:
            try:
                await self._dial(await locate(), secret)
            except InvalidStatus as error:
                if REFUSED_HEADER in error.response.headers:
                    raise Failed(error.response.body.decode(errors="replace").strip()) from None
                self._report(str(error))
            except (OSError, EOFError, WebSocketException, Undecodable) as error:
                self._report(str(error) or "the hub did not answer in time")
            await asyncio.sleep(self._wait * random.uniform(0.5, 1))
            self._wait = min(self._wait * 1.5, longest)

    async def _dial(self, url: str, secret: str) -> None:
        opening = connect(
            url,
            additional_headers={"Authorization": f"Bearer {secret}"},
            proxy=True if self._machine.joined and not is_loopback(url) else None,
            compression=None,
            max_size=MAX_FRAME,
            open_timeout=OPEN_SEC,
            close_timeout=1,
            create_connection=_Socket,
        )
        try:
            socket = await opening
        except OSError:  # A refused certificate is a ValueError too.
            raise
        except (LookupError, ValueError) as error:  # The library lets these through from a malformed redirect.
            raise ConnectionError(f"the address or its answer can't be used ({error})") from error
        try:
            await self._talk(socket)
        finally:
            socket.transport.abort()  # A polite close would wait for a peer that may be gone.

    async def _talk(self, socket: ClientConnection) -> None:
        offer = self._offer()
        await socket.send(encode(Hello(self._machine.name, offer, self._journal.id)))
        async with asyncio.timeout(OPEN_SEC):
            first = decode_frame(await socket.recv(decode=False))
        self._outbox = asyncio.Queue()
        spawn = self._machine.tasks.spawn
        helpers = spawn(self._keep_hub_told(offer)), spawn(self._write(socket, self._outbox))
        try:
            self._receive(first)
            while True:
                self._receive(decode_frame(await socket.recv(decode=False)))
        finally:
            self._outbox = None
            self._pulls.use(None)
            for helper in helpers:
                helper.cancel()

    def _receive(self, frame: Frame) -> None:
        match frame:
            case Run():
                self._runner.start(frame)
            case Pulled():
                self._pulls.receive(frame)
            case Stop():
                self._runner.stop(frame.call, frame.reason)
            case Settled():
                self._runner.settle(frame.calls)
            case Welcome():
                self._runner.clock_lead, self._runner.journal_since = time.time() - frame.now, frame.journal_since
                self._wait = FIRST_RETRY_SEC
                self._pulls.use(self.send)
                self._report("")
            case Refused():
                raise Failed(frame.reason)

    def _report(self, trouble: str) -> None:
        if trouble != self.trouble:
            self.trouble = trouble
            log.info("the link is %s", f"down: {trouble}" if trouble else "up")
            self.on_change()

    async def _write(self, socket: ClientConnection, outbox: asyncio.Queue[Frame]) -> None:
        try:
            while True:
                await socket.send(encode(await outbox.get()))
        except WebSocketException:
            return

    async def _keep_hub_told(self, told: Offer) -> None:
        machine = self._machine
        while True:
            await machine.toolbox.changed.wait()
            if (offer := self._offer()) != told:
                self.send(Hello(machine.name, told := offer, self._journal.id))

    def _offer(self) -> Offer:
        self._machine.toolbox.changed.clear()
        offer = self._machine.toolbox.offer(machine_target(self._machine.name))
        self._withheld = {spec.name for spec in offer.tools if not self._offers(CAPABILITY_OF_GRANT.get(spec.grant))}
        offer.tools = [spec for spec in offer.tools if spec.name not in self._withheld]
        return offer

    def _offers(self, capability: str | None) -> bool:
        return not capability or capability in self.capabilities

    def _refusal(self, request: Request[Any]) -> Failure | None:
        if self._offers(capability_for(request)) and not (type(request) is ToolCall and request.tool in self._withheld):
            return None
        return Failure("refused", f"This machine offers only its {' and '.join(self.capabilities)}. See get_status.")
