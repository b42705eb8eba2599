"""JSON-RPC with one running server: many callers' requests, kept apart."""

import asyncio
import itertools
import math
import random
import time
from collections.abc import Callable

from bus_schema.calls import Progress
from bus_schema.mcp import McpLog
from bus_schema.mcp_protocol import META, METHOD_NOT_FOUND
from services.lib.net.mcp_http import stateless_meta
from services.lib.tools import Failed, NotStarted, OutcomeUnknown
from services.lib.upstreams.messages import Json, Transport, error_in, object_in
from services.lib.upstreams.pending_request import PendingRequest, Requester, sole_owner

CLIENT = {"name": "hawser", "version": "1"}
LINGER_SEC = 60
MAX_QUESTIONS = 16


class Rejected(Failed):
    """The server answered one of Hawser's own requests with an error."""


class Lost(OutcomeUnknown):
    """The server went away with this request in flight."""


class Connection:
    transport: Transport

    def __init__(self, on_notice: Callable[[str, Json], object], redact: Callable[[Json], Json]) -> None:
        self._on_notice = on_notice
        self._redact = redact
        # The ids start high, so that they match none in whatever other JSON-RPC a server logs on stdout.
        self._ids = itertools.count(random.randrange(1 << 24, 1 << 29))
        self._pending: dict[int, PendingRequest] = {}
        self._lingering: dict[str, float] = {}
        self.stateless = False
        self.capabilities: Json = {}
        self.instructions = ""
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf
        self.lost: asyncio.Future[str] = self._loop.create_future()

    def start(self, method: str, params: Json, requester: Requester | None = None) -> PendingRequest:
        pending = PendingRequest(next(self._ids), requester)
        if self.lost.done():
            pending.reply = NotStarted(f"{self.lost.result()}.")
            return pending
        self._pending[pending.id] = pending
        meta: Json = dict(requester.relay.meta) if requester else {}
        if requester and requester.wants_progress:
            meta["progressToken"] = pending.id
        if self.stateless:
            meta |= stateless_meta(CLIENT, requester.relay.capabilities if requester else {})
            if requester and requester.relay.log_level:
                meta[f"{META}logLevel"] = requester.relay.log_level
        params = params | {"_meta": meta} if meta else params
        self.transport.send({"jsonrpc": "2.0", "id": pending.id, "method": method, "params": params})
        return pending

    def wait(self, pending: PendingRequest, seconds: float | None) -> asyncio.Future[None]:
        """Waits until there is a reply or a question, or the time is up."""
        pending.due = time.monotonic() + (seconds or math.inf)
        self._wake_by(pending.due)
        return pending.woken(self._loop)

    def _wake_by(self, due: float) -> None:
        """One timer serves all requests, since nearly all end long before theirs would."""
        if due < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer_due = due
            self._timer = self._loop.call_later(due - time.monotonic(), self._wake_overdue)

    def _wake_overdue(self) -> None:
        now = time.monotonic()
        self._timer_due = math.inf
        for pending in self._pending.values():
            if pending.due <= now:
                pending.wake()
        self._wake_by(min((each.due for each in self._pending.values() if each.due > now), default=math.inf))

    async def ask(self, method: str, params: Json, seconds: float | None) -> Json:
        """Sends a request of Hawser's own, and returns its result."""
        pending = self.start(method, params)
        try:
            await self.wait(pending, seconds)
        finally:
            self.abandon(pending)
        if pending.reply is None:
            raise Failed(f"It did not answer {method} in {seconds:g} s")
        if isinstance(pending.reply, Failed):
            raise pending.reply
        if "error" in pending.reply and "result" not in pending.reply:
            raise Rejected(f"It answered {method} with: {str(error_in(pending.reply).get('message'))[:2000]}")
        return object_in(pending.reply, "result")

    def abandon(self, pending: PendingRequest) -> None:
        """Cancels a request, unless it has ended."""
        if self._pending.pop(pending.id, None):
            for question in pending.questions.values():
                self._refuse(question, "The call was cancelled")
            self.transport.abandon(pending.id)
            if pending.requester:
                self._lingering[pending.requester.key] = time.monotonic() + LINGER_SEC

    def answer(self, pending: PendingRequest, responses: Json) -> None:
        for name in responses.keys() & pending.questions.keys():
            self._respond(pending.questions.pop(name), result=responses[name])

    def receive(self, message: Json, related: int | None = None) -> None:
        """`related` is the request on whose stream it came."""
        method, id = message.get("method"), message.get("id")
        if not isinstance(method, str):
            if isinstance(id, str) and id.isdecimal():
                id = int(id[:20])
            if isinstance(id, int):
                self.end(id, message)
        elif id is not None:
            self._take_question(message, related)
        else:
            self._take_notice(method, object_in(message, "params"), related)

    def lose(self, why: str) -> None:
        if not self.lost.done():
            self.lost.set_result(why)
            for id in list(self._pending):
                self.end(id, Lost(why))

    def end(self, id: int, reply: Json | Failed) -> None:
        if pending := self._pending.pop(id, None):
            pending.reply = reply
            pending.wake()

    def _owner(self, related: int | None) -> PendingRequest | None:
        if related is not None:
            return self._pending.get(related)
        now = time.monotonic()
        self._lingering = {key: until for key, until in self._lingering.items() if until > now}
        return sole_owner(self._pending.values(), self._lingering)

    def _take_question(self, message: Json, related: int | None) -> None:
        if message["method"] == "ping":
            return self._respond(message, result={})
        pending = self._owner(related)
        if not pending or not pending.requester or len(pending.questions) >= MAX_QUESTIONS:
            return self._refuse(message, "Hawser can't tell which one call this request belongs to. Try again")
        if why := pending.requester.why_not_ask(message["method"], object_in(message, "params")):
            return self._refuse(message, why)
        pending.questions[f"ask{next(self._ids)}"] = message
        pending.wake()

    def _refuse(self, message: Json, why: str) -> None:
        self._respond(message, error={"code": METHOD_NOT_FOUND, "message": why})

    def _respond(self, question: Json, **outcome: Json) -> None:
        self.transport.send({"jsonrpc": "2.0", "id": question["id"], **outcome})

    def _take_notice(self, method: str, params: Json, related: int | None) -> None:
        if method == "notifications/progress":
            token, done, total = params.get("progressToken"), params.get("progress"), params.get("total")
            pending = self._pending.get(token) if isinstance(token, int) else None
            if pending and pending.requester and isinstance(done, int | float):
                words = str(params.get("message") or "")
                pending.requester.send_note(Progress(done, total if isinstance(total, int | float) else None, words))
        elif method == "notifications/message":
            pending = self._owner(related)
            if pending and pending.requester and pending.requester.wants_log(params.get("level")):
                pending.requester.send_note(McpLog(self._redact(params)))
        elif method == "notifications/cancelled":
            cancelled = params.get("requestId")
            for pending in self._pending.values():
                pending.questions = {name: each for name, each in pending.questions.items() if each["id"] != cancelled}
        else:
            self._on_notice(method, params)
