"""One machine's socket. The machine's journal makes it safe to send a call again, so the hub keeps no state."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed

from bus_schema.base import Note, Reply
from bus_schema.calls import Failure, NeedsApproval
from bus_schema.codec import Undecodable, decode_frame, decode_message, encode
from bus_schema.link import Answer, Frame, Hello, Run, Settled, Stop
from services.bus import Bus, Delivery, serve

SETTLE_SEC = 1


class Link:
    def __init__(self, bus: Bus, socket: ServerConnection, target: str) -> None:
        self._bus, self._socket, self._target = bus, socket, target
        self._in_flight: dict[str, tuple[Delivery, asyncio.Future[Reply]]] = {}
        self._settled: list[str] = []

    async def run(self, on_hello: Callable[[Hello], object]) -> None:
        """Until the socket closes. Calls in flight then stay on the bus, for the next link."""
        serving = self._bus.spawn(serve(self._bus, self._target, self._relay, sole=True))
        try:
            with suppress(ConnectionClosed, Undecodable):
                while True:
                    match decode_frame(await self._socket.recv(decode=False)):
                        case Answer() as answer:
                            self._receive(answer)
                        case Hello() as hello:
                            on_hello(hello)
        finally:
            serving.cancel()
            await asyncio.wait([serving])

    async def send(self, frame: Frame) -> None:
        with suppress(ConnectionClosed):  # `run` notices that too, and ends the calls' tasks.
            await self._socket.send(encode(frame))

    async def _relay(self, call: Delivery) -> Reply:
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._in_flight[call.id] = call, future
        try:
            try:
                await self.send(Run(call.data, call.again, call.stop_reason))
                reply = await asyncio.shield(future)
            except asyncio.CancelledError:
                if not call.stop_reason:
                    raise
                await self.send(Stop(call.id, call.stop_reason))
                reply = await future
        finally:
            del self._in_flight[call.id]
        await call.settle(reply)
        if not isinstance(reply, NeedsApproval) and reply.outcome != "not_started":
            if not self._settled:
                self._bus.spawn(self._report_settled())
            self._settled.append(call.id)
        return reply

    def _receive(self, answer: Answer) -> None:
        if answer.call not in self._in_flight:  # A machine can answer its own calls only.
            return
        call, future = self._in_flight[answer.call]
        try:
            message = decode_message(answer.message)
        except Undecodable as error:
            message = Failure("unknown", f"The machine's reply can't be read ({error}). Update Hawser on both sides.")
        if isinstance(message, Note):
            call.notify(message)
        elif isinstance(message, Reply) and not future.done():
            future.set_result(message)

    async def _report_settled(self) -> None:
        await asyncio.sleep(SETTLE_SEC)
        calls, self._settled = self._settled, []
        await self.send(Settled(calls))
