"""The daemon's connection to the hub, which dials, says hello, and passes frames."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from bus_schema import link
from bus_schema.base import Request
from bus_schema.calls import Failure, ToolCall
from bus_schema.catalogue import Offer
from bus_schema.codec import Undecodable, decode_frame, encode
from bus_schema.streams import machine_target
from services.lib.config.loopback import is_loopback
from services.lib.net.heartbeat import Heartbeat
from services.lib.runtime.backoff import Backoff
from services.lib.runtime.tasks import Tasks
from services.lib.tools import Failed
from services.machine.daemon.call_runner import CallRunner
from services.machine.daemon.journal import Journal
from services.machine.tools.context import Machine
from services.machine.tools.transfer.pulls import Pulls

log = logging.getLogger(__name__)

OPEN_SEC = 15.0
"""The handshake may take this long, and so may the welcome."""
FIRST_RETRY_SEC = 0.02
LONGEST_RETRY_SEC = 10
LONGEST_LOCAL_RETRY_SEC = 0.5


class _Socket(Heartbeat, ClientConnection):
    def data_received(self, data: bytes) -> None:
        if self.request is None:  # No hub speaks first, and the library fails an assertion if the peer does.
            return self.transport.abort()
        super().data_received(data)


class HubConnection:
    def __init__(self, machine: Machine, journal: Journal) -> None:
        self._machine = machine
        self._journal = journal
        self._outbox: asyncio.Queue[link.Frame] | None = None
        self._runner = CallRunner(machine, journal, self.send, self._refusal)
        self._pulls = machine.shared(Pulls)
        self._withheld: set[str] = set()
        self._backoff = Backoff(FIRST_RETRY_SEC, LONGEST_RETRY_SEC if machine.joined else LONGEST_LOCAL_RETRY_SEC)
        self.capabilities: Collection[str] = set(link.CAPABILITY_OF_GRANT.values())
        """This machine agreed to offer these, and no hub gets more."""
        self.trouble = "not yet dialled"
        """This says why the connection is down, and is empty while it is up."""
        self.on_change: Callable[[], object] = lambda: None

    @property
    def busy(self) -> bool:
        return bool(self._runner.running)

    def send(self, frame: link.Frame) -> None:
        """A frame is dropped while the connection is down, since the hub sends each unanswered call again."""
        if self._outbox is not None:
            self._outbox.put_nowait(frame)

    async def hold(self, locate: Callable[[], Awaitable[str]], secret: str) -> None:
        """Stays connected until cancelled or refused. `locate` gives the hub's address, which may change."""
        while True:
            try:
                await self._dial(await locate(), secret)
            except InvalidStatus as error:
                if link.REFUSED_HEADER in error.response.headers:
                    raise Failed(error.response.body.decode(errors="replace").strip()) from None
                self._report(str(error))
            except (OSError, EOFError, WebSocketException, Undecodable) as error:
                self._report(str(error) or "the hub did not answer in time")
            except Failed:
                raise
            except Exception as error:  # A frame that can't be handled costs its connection, and not the running calls.
                self._report(repr(error), error)
            await asyncio.sleep(self._backoff.next_delay() * random.uniform(0.5, 1))

    async def _dial(self, url: str, secret: str) -> None:
        opening = connect(
            url,
            additional_headers={"Authorization": f"Bearer {secret}"},
            proxy=True if self._machine.joined and not is_loopback(url) else None,
            compression=None,
            max_size=link.MAX_FRAME,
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
        await socket.send(encode(link.Hello(self._machine.name, offer, self._journal.id)))
        first = decode_frame(await asyncio.wait_for(socket.recv(decode=False), OPEN_SEC))
        self._outbox = asyncio.Queue()
        try:
            async with Tasks() as tasks:
                tasks.supervise(self._send_changed_offers(offer))
                tasks.supervise(self._write(socket, self._outbox))
                self._receive(first)
                while True:
                    self._receive(decode_frame(await socket.recv(decode=False)))
        finally:
            self._outbox = None
            self._pulls.set_sender(None)

    def _receive(self, frame: link.Frame) -> None:
        match frame:
            case link.Run():
                self._runner.start(frame)
            case link.Pulled():
                self._pulls.receive(frame)
            case link.Stop():
                self._runner.stop(frame.call, frame.reason)
            case link.Settled():
                self._runner.settle(frame.calls)
            case link.Welcome():
                self._runner.clock_lead = time.time() - frame.now
                self._runner.journal_since = frame.journal_since
                self._backoff.reset()
                self._pulls.set_sender(self.send)
                self._report("")
            case link.Refused():
                raise Failed(frame.reason)

    def _report(self, trouble: str, crash: Exception | None = None) -> None:
        if trouble != self.trouble:
            self.trouble = trouble
            log.info("the hub connection is %s", f"down: {trouble}" if trouble else "up", exc_info=crash)
            self.on_change()

    async def _write(self, socket: ClientConnection, outbox: asyncio.Queue[link.Frame]) -> None:
        with suppress(WebSocketException):  # The reader reports the end, after any refusal that came before it.
            while True:
                await socket.send(encode(await outbox.get()))

    async def _send_changed_offers(self, sent: Offer) -> None:
        while True:
            await self._machine.toolbox.changed.wait()
            if (offer := self._offer()) != sent:
                self.send(link.Hello(self._machine.name, offer, self._journal.id))
                sent = offer

    def _offer(self) -> Offer:
        self._machine.toolbox.changed.clear()
        offer = self._machine.toolbox.offer(machine_target(self._machine.name))
        withheld = {grant for grant, needed in link.CAPABILITY_OF_GRANT.items() if needed not in self.capabilities}
        self._withheld = {spec.name for spec in offer.tools if spec.grant in withheld}
        offer.tools = [spec for spec in offer.tools if spec.name not in self._withheld]
        return offer

    def _refusal(self, request: Request[Any]) -> Failure | None:
        is_withheld = type(request) is ToolCall and request.tool in self._withheld
        if link.capability_for(request) in ("", *self.capabilities) and not is_withheld:
            return None
        return Failure("refused", f"This machine offers only its {' and '.join(self.capabilities)}. See get_status.")
