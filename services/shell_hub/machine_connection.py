"""One machine's socket. The machine's journal makes it safe to send a call again, so the hub keeps no state."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from msgspec import Raw
from websockets.exceptions import ConnectionClosed

from bus_schema import link
from bus_schema.base import Envelope, Reply
from bus_schema.calls import Failure, NeedsApproval, Progress, ToolCall
from bus_schema.codec import Undecodable, decode_frame, decode_message, encode
from bus_schema.mcp import McpLog
from bus_schema.streams import LOCAL, machine_target
from bus_schema.transfer import MAX_PIECE, ReadPiece, ReceiveFile
from services.lib.bus import Bus, Delivery, serve
from services.lib.jobs import make_job
from services.lib.net.rate_limit import TokenBucket
from services.lib.runtime.tasks import Tasks
from services.lib.tools.call import TOO_LATE
from services.shell_hub.admission import Socket
from services.shell_hub.announcer import Announcer
from services.shell_hub.claims import Claim, Claims, orphaned
from services.shell_hub.validation import vet_reply

SETTLE_SEC = 1
DISMISS_SEC = 0.5
STOP_SEC = 30
"""A machine may take this long to confirm that it stopped a call."""
UNIT = 4096
"""Against the limits of rate, a frame counts once, and once more for each so many bytes."""
NOTES_PER_SEC, NOTES_AT_ONCE = 500, 5000
STRAYS_PER_SEC, STRAYS_AT_ONCE = 1000, 10_000
MAX_PULLS = 32
TRY_AGAIN = Raw(encode(Failure("not_started", "The piece can't be had just now.")))

type Fetch = Callable[[Envelope[Any]], Awaitable[Raw]]


class MachineConnection:
    def __init__(self, bus: Bus, socket: Socket, claim: Claim, announcer: Announcer, fetch: Fetch) -> None:
        self._bus = bus
        self._socket = socket
        self._fetch = fetch
        self.claim = claim
        self.announcer = announcer
        self._in_flight: dict[str, tuple[Delivery, asyncio.Future[Reply]]] = {}
        self._direct: dict[str, asyncio.Future[Raw]] = {}
        self._settled: list[str] = []
        self._notes = TokenBucket(NOTES_PER_SEC, NOTES_AT_ONCE)
        self._strays = TokenBucket(STRAYS_PER_SEC, STRAYS_AT_ONCE)
        self._tasks = Tasks()
        self._pulls = 0
        self._removed = self._listening = False
        self.ended = asyncio.Event()

    async def run(self, claims: Claims) -> None:
        """Runs until the socket closes. Calls in flight then stay on the bus, for the next link."""
        async with self._tasks:
            self._tasks.supervise(serve(self._bus, machine_target(self.claim.name), self._relay, sole=True))
            self._tasks.supervise(self.announcer.run(claims, self.claim))
            self._listening = True
            try:
                while True:
                    data = await self._socket.recv(decode=False)
                    if self._removed or not self._receive(decode_frame(data), len(data)):
                        await asyncio.sleep(self._strays.borrow(1 + len(data) / UNIT))
            finally:
                self._listening = False
                for future in self._direct.values():
                    _resolve(future, TRY_AGAIN)

    async def send(self, frame: link.Frame) -> None:
        with suppress(ConnectionClosed):  # `run` notices that too, and ends the calls' tasks.
            await self._socket.send(encode(frame))

    async def send_time(self) -> None:
        await self.send(link.Welcome(time.time(), self.claim.journal_since))

    def drop(self) -> None:
        self._socket.transport.abort()

    async def dismiss(self, reason: str) -> None:
        """Tells the daemon to stop for good."""
        with suppress(TimeoutError):
            async with asyncio.timeout(DISMISS_SEC):
                await self.send(link.Refused(reason))
                await self._socket.wait_closed()
        self.drop()

    async def remove(self, reason: str) -> None:
        """Ends its calls too, since no later link will take them over."""
        if self._removed:
            return
        self._removed = True
        stopped = Failure("stopped", f"Stopped, perhaps part-way: machine {self.claim.name} was removed. {reason}")
        calls = [self._bus.spawn(call.settle(stopped)) for call, _ in self._in_flight.values()]
        await asyncio.gather(self.dismiss(reason), *calls)

    async def ask(self, call: Envelope[Any]) -> Raw:
        """Runs a repeatable request that never touches the bus."""
        if not self._listening:
            return TRY_AGAIN
        future: asyncio.Future[Raw] = asyncio.get_running_loop().create_future()
        self._direct[call.id] = future
        try:
            await self.send(link.Run(encode(call)))
            return await future
        finally:
            del self._direct[call.id]

    def _objection(self, call: Delivery) -> Failure | None:
        name = self.claim.name
        request = call.envelope.body
        if not call.again and time.time() > call.envelope.deadline:
            return TOO_LATE
        if name == LOCAL:
            return None
        if self._removed or self.claim.came_after(call.entry):
            return orphaned(name, call.again)
        capability = link.capability_for(request)
        if capability and capability not in self._socket.key.offers:
            return Failure("refused", f"The key of machine {name} does not let it offer its {capability}.")
        # A call that was handed out before may have run, and only the machine's journal can say.
        if type(request) is ToolCall and request.tool not in self.announcer.tools and not call.again:
            return Failure("refused", f"Machine {name} does not offer {request.tool}. See get_status for what it does.")
        return None

    async def _relay(self, call: Delivery) -> Reply:
        if objection := self._objection(call):
            return objection
        reply = await self._exchange(call)
        if reply == TOO_LATE and time.time() < call.envelope.deadline:  # One of the two clocks has jumped.
            reply = await self._exchange(call, with_time=True)
        if reply.has_more:
            make_job(call.step, call.envelope)
        await call.settle(reply)
        if not isinstance(reply, NeedsApproval) and reply.outcome != "not_started":
            if not self._settled:
                self._tasks.spawn(self._report_settled())
            self._settled.append(call.id)
        return reply

    async def _exchange(self, call: Delivery, with_time: bool = False) -> Reply:
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._in_flight[call.id] = call, future
        try:
            if with_time:
                await self.send_time()
            await self.send(link.Run(call.data, call.again, call.stop_reason))
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            if not call.stop_reason:
                raise
            return await self._stop(call, future)
        finally:
            if self._in_flight.get(call.id) == (call, future):
                del self._in_flight[call.id]

    async def _stop(self, call: Delivery, future: asyncio.Future[Reply]) -> Reply:
        try:
            async with asyncio.timeout(STOP_SEC):
                await self.send(link.Stop(call.id, call.stop_reason))
                return await future
        except TimeoutError:
            return Failure("unknown", f"Outcome unknown: machine {self.claim.name} was told to stop, and is silent.")

    def _receive(self, frame: link.Frame, size: int) -> bool:
        """Whether the frame was asked for. A machine can answer its own calls only."""
        match frame:
            case link.Answer() if frame.call in self._in_flight:
                return self._take_answer(frame, size)
            case link.Answer() if frame.call in self._direct:
                fits = size < MAX_PIECE + UNIT
                return _resolve(self._direct[frame.call], frame.message if fits else TRY_AGAIN) and fits
            case link.Pull():
                self._pulls += 1
                self._tasks.spawn(self._serve_pull(frame))
                if self._pulls > 2 * MAX_PULLS:
                    self.drop()
                return frame.call in self._in_flight and self._pulls <= MAX_PULLS
            case link.Hello() if size <= link.MAX_HELLO or self.claim.name == LOCAL:
                self.announcer.update(frame.offer)
        return False

    def _take_answer(self, answer: link.Answer, size: int) -> bool:
        call, future = self._in_flight[answer.call]
        try:
            message = decode_message(answer.message)
        except Undecodable as error:
            message = Failure("unknown", f"The machine's reply can't be read ({error}). Update Hawser on both sides.")
        if isinstance(message, Reply):
            return _resolve(future, message if self.claim.name == LOCAL else vet_reply(call.envelope.body, message))
        if isinstance(message, Progress | McpLog) and self._notes.take(1 + size / UNIT):
            call.notify(message)
            return True
        return False

    async def _serve_pull(self, pull: link.Pull) -> None:
        """A machine gets only the file that its call in flight names, read with the rights of that call's key."""
        try:
            message = TRY_AGAIN
            call, _ = self._in_flight.get(pull.call, (None, None))
            if call and isinstance(call.envelope.body, ReceiveFile) and self._pulls <= MAX_PULLS:
                order = call.envelope.body
                request = ReadPiece(order.file.path, order.file.stamp, pull.offset, min(pull.length, MAX_PIECE))
                message = await self._fetch(self._bus.envelope(machine_target(order.source), request, call.caller, 60))
            await self.send(link.Pulled(pull.call, pull.offset, message))
        finally:
            self._pulls -= 1

    async def _report_settled(self) -> None:
        await asyncio.sleep(SETTLE_SEC)
        calls, self._settled = self._settled, []
        await self.send(link.Settled(calls))


def _resolve(future: asyncio.Future[Any], value: object) -> bool:
    waiting = not future.done()
    if waiting:
        future.set_result(value)
    return waiting
