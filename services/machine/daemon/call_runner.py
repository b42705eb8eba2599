"""Runs each call once, whatever becomes of the hub connection meanwhile."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec import Raw

from bus_schema.base import Reply, Request
from bus_schema.calls import Failure, NeedsApproval
from bus_schema.codec import Undecodable, decode_envelope, decode_header, encode
from bus_schema.link import MAX_FRAME, Answer, Run
from services.lib.tools import Call
from services.lib.tools.call import TOO_LATE
from services.machine.daemon.journal import Journal
from services.machine.tools.context import Machine

INTERRUPTED = Failure(
    "unknown",
    "Outcome unknown: the machine's daemon stopped during this call, which was not run again. "
    "Check its effects before you repeat it.",
)


@dataclass
class CallRunner:
    _machine: Machine
    _journal: Journal
    _send: Callable[[Answer], object]
    _refusal: Callable[[Request[Any]], Failure | None]
    running: dict[str, Call] = field(default_factory=dict)
    clock_lead: float = 0
    """This machine's clock is ahead of the hub's by so many seconds."""
    journal_since: float = 0
    """A call sent before this time, by the hub's clock, may have run under another daemon of this name."""

    def start(self, run: Run) -> None:
        try:
            envelope = decode_envelope(run.call)
            if not isinstance(envelope.body, Request):
                raise Undecodable("it is not a request")
        except Undecodable as error:
            failure = Failure("not_started", f"This machine can't read the call ({error}). Update Hawser there.")
            self._answer(decode_header(run.call).id, encode(failure))
            return
        if envelope.id in self.running:
            if run.stop:
                self.stop(envelope.id, run.stop)
            return
        call = self.running[envelope.id] = Call(envelope, lambda note: self._answer(envelope.id, encode(note)))
        call.stop_reason = run.stop
        self._machine.tasks.spawn(self._work(call, run.again))

    def stop(self, id: str, reason: str) -> None:
        if call := self.running.get(id):
            call.stop(reason)

    def settle(self, ids: list[str]) -> None:
        with suppress(sqlite3.OperationalError):  # On a full disk the replies are kept for longer.
            self._journal.settle(ids)

    def _answer(self, id: str, message: bytes) -> None:
        self._send(Answer(id, Raw(message)))

    async def _work(self, call: Call, again: bool) -> None:
        try:
            self._answer(call.id, await self._reply(call, again))
        finally:
            del self.running[call.id]

    async def _reply(self, call: Call, again: bool) -> bytes:
        envelope = call.envelope
        changes = not self._machine.toolbox.is_repeatable(envelope.body)
        earlier = self._journal.find(call.id) if changes or again else None
        if earlier is not None:  # It is empty for a call that began and never ended.
            return earlier or encode(INTERRUPTED)
        known_since = max(self._journal.complete_since - self.clock_lead, self.journal_since)
        if changes and again and envelope.sent < known_since:
            return encode(INTERRUPTED)
        if refusal := self._refusal(envelope.body):
            return encode(refusal)
        if call.stop_reason:
            return encode(Failure("stopped", f"Stopped before it ran: {call.stop_reason}."))
        deadline = envelope.deadline + self.clock_lead
        if time.time() > deadline:
            return encode(TOO_LATE)
        try:
            if changes:
                self._journal.begin(call.id, deadline)
        except sqlite3.OperationalError as error:
            problem = f"This machine can't journal the call ({error}). Free some disk there."
            return encode(Failure("not_started", problem))
        call.task = asyncio.current_task()
        reply = await self._machine.toolbox.handle(call)
        data = _within_frame(reply)
        if changes:
            with suppress(sqlite3.OperationalError):  # The reply still goes out. If that is lost too, it is unknown.
                if isinstance(reply, NeedsApproval) or reply.outcome == "not_started":
                    self._journal.forget(call.id)
                else:
                    self._journal.end(call.id, data)
        return data


def _within_frame(reply: Reply) -> bytes:
    try:
        data = encode(reply)
    except UnicodeEncodeError:
        return encode(Failure("error", "The call ran, but its result holds a name that is not valid Unicode."))
    if len(data) > MAX_FRAME - 1024:
        return encode(Failure("error", f"The call ran, but its result is over {MAX_FRAME >> 20} MiB. Ask for less."))
    return data
