"""JSON-RPC with one running server: many callers' requests, kept apart."""

import asyncio
import itertools
import math
import random
import time
from collections.abc import Callable

from bus_schema.calls import Progress
from bus_schema.mcp import McpLog
from bus_schema.mcp_protocol import META, METHOD_NOT_FOUND, STATELESS_REVISION
from services.lib.tools import Failed, NotStarted, OutcomeUnknown
from services.lib.upstreams.messages import Json, Transport, error_in, part
from services.lib.upstreams.pending_request import Audience, Flight, sole_owner

CLIENT = {"name": "hawser", "version": "1"}
LINGER_SEC = 60
MAX_ASKS = 16


class Rejected(Failed):
    """The server answered one of Hawser's own requests with an error."""


class Connection:
    transport: Transport

    def __init__(self, on_notice: Callable[[str, Json], object], hide: Callable[[Json], Json]) -> None:
        self._on_notice, self._hide = on_notice, hide
        # Not from 1, as are the ids in whatever other JSON-RPC a server may log on stdout.
        self._ids = itertools.count(random.randrange(1 << 24, 1 << 29))
        self._flights: dict[int, Flight] = {}
        self._lingering: dict[str, float] = {}
        self.stateless = False
        self.capabilities: Json = {}
        self.instructions = ""
        self._loop = asyncio.get_running_loop()
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = math.inf
        self.lost: asyncio.Future[str] = self._loop.create_future()

    def start(self, method: str, params: Json, audience: Audience | None = None) -> Flight:
        flight = Flight(next(self._ids), audience)
        if self.lost.done():
            flight.reply = NotStarted(f"{self.lost.result()}.")
            return flight
        self._flights[flight.id] = flight
        meta: Json = dict(audience.relay.meta) if audience else {}
        if audience and audience.wants_progress:
            meta["progressToken"] = flight.id
        if self.stateless:
            meta[f"{META}protocolVersion"], meta[f"{META}clientInfo"] = STATELESS_REVISION, CLIENT
            meta[f"{META}clientCapabilities"] = audience.relay.capabilities if audience else {}
            if audience and audience.relay.log_level:
                meta[f"{META}logLevel"] = audience.relay.log_level
        params = params | {"_meta": meta} if meta else params
        self.transport.send({"jsonrpc": "2.0", "id": flight.id, "method": method, "params": params})
        return flight

    def wait(self, flight: Flight, seconds: float | None) -> asyncio.Future[None]:
        """Until there is a reply or a question, or the time is up."""
        flight.due = time.monotonic() + (seconds or math.inf)
        self._wake_by(flight.due)
        return flight.woken(self._loop)

    def _wake_by(self, due: float) -> None:
        """One timer serves all requests, since nearly all end long before theirs would."""
        if due < self._alarm_at:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_at, self._alarm = due, self._loop.call_later(due - time.monotonic(), self._wake_the_late)

    def _wake_the_late(self) -> None:
        now, self._alarm_at = time.monotonic(), math.inf
        for flight in self._flights.values():
            if flight.due <= now:
                flight.wake()
        self._wake_by(min((each.due for each in self._flights.values() if each.due > now), default=math.inf))

    async def ask(self, method: str, params: Json, seconds: float | None) -> Json:
        """A request of Hawser's own."""
        flight = self.start(method, params)
        try:
            await self.wait(flight, seconds)
        finally:
            self.abandon(flight)
        if flight.reply is None:
            raise Failed(f"It did not answer {method} in {seconds:g} s")
        if isinstance(flight.reply, Failed):
            raise flight.reply
        if "error" in flight.reply and "result" not in flight.reply:
            raise Rejected(f"It answered {method} with: {str(error_in(flight.reply).get('message'))[:2000]}")
        return part(flight.reply, "result")

    def abandon(self, flight: Flight) -> None:
        """Cancels a request, unless it has ended."""
        if self._flights.pop(flight.id, None):
            for ask in flight.asks.values():
                self._refuse(ask, "The call was cancelled")
            self.transport.abandon(flight.id)
            if flight.audience:
                self._lingering[flight.audience.key] = time.monotonic() + LINGER_SEC

    def answer(self, flight: Flight, responses: Json) -> None:
        for name in responses.keys() & flight.asks.keys():
            self.transport.send({"jsonrpc": "2.0", "id": flight.asks.pop(name)["id"], "result": responses[name]})

    def receive(self, message: Json, related: int | None = None) -> None:
        method, id = message.get("method"), message.get("id")
        if not isinstance(method, str):
            if isinstance(id, str) and id.isdecimal():
                id = int(id[:20])
            if isinstance(id, int):
                self._end(id, message)
        elif id is not None:
            self._take_question(message, related)
        else:
            self._take_notice(method, part(message, "params"), related)

    def fail(self, id: int, error: Failed) -> None:
        self._end(id, error)

    def lose(self, why: str) -> None:
        if not self.lost.done():
            self.lost.set_result(why)
            for id in list(self._flights):
                self._end(id, Lost(why))

    def _end(self, id: int, reply: Json | Failed) -> None:
        if flight := self._flights.pop(id, None):
            flight.reply = reply
            flight.wake()

    def _owner(self, related: int | None) -> Flight | None:
        if related is not None:
            return self._flights.get(related)
        now = time.monotonic()
        self._lingering = {key: until for key, until in self._lingering.items() if until > now}
        return sole_owner(self._flights.values(), self._lingering)

    def _take_question(self, message: Json, related: int | None) -> None:
        if message["method"] == "ping":
            return self.transport.send({"jsonrpc": "2.0", "id": message["id"], "result": {}})
        flight = self._owner(related)
        if not flight or not flight.audience or len(flight.asks) >= MAX_ASKS:
            return self._refuse(message, "Hawser can't tell which one call this request belongs to. Try again")
        if why := flight.audience.why_not_ask(message["method"], part(message, "params")):
            return self._refuse(message, why)
        flight.asks[f"ask{next(self._ids)}"] = message
        flight.wake()

    def _refuse(self, message: Json, why: str) -> None:
        self.transport.send(
            {"jsonrpc": "2.0", "id": message["id"], "error": {"code": METHOD_NOT_FOUND, "message": why}}
        )

    def _take_notice(self, method: str, params: Json, related: int | None) -> None:
        if method == "notifications/progress":
            token, done, total = params.get("progressToken"), params.get("progress"), params.get("total")
            flight = self._flights.get(token) if isinstance(token, int) else None
            if flight and flight.audience and isinstance(done, int | float):
                words = str(params.get("message") or "")
                flight.audience.tell(Progress(done, total if isinstance(total, int | float) else None, words))
        elif method == "notifications/message":
            if (flight := self._owner(related)) and flight.audience and flight.audience.hears(params.get("level")):
                flight.audience.tell(McpLog(self._hide(params)))
        elif method == "notifications/cancelled":
            for flight in self._flights.values():
                flight.asks = {name: ask for name, ask in flight.asks.items() if ask["id"] != params.get("requestId")}
        else:
            self._on_notice(method, params)


class Lost(OutcomeUnknown):
    """The server went away with this request in flight."""
