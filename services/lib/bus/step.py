"""A step: state, messages and audit records that reach Redis together. Building one does no I/O."""

import time
from typing import Any

import msgspec

from bus_schema.audit import AUDIT_VERSION, AuditRecord
from bus_schema.base import Caller, Confidential, Envelope, Event, Message, Reply
from bus_schema.calls import Failure, Halt, ReplyStored, Text
from bus_schema.codec import decode_envelope, encode
from bus_schema.keys import Secret
from bus_schema.streams import Streams
from services.lib.bus.connection import Argument
from services.lib.runtime.text import span
from services.lib.secrets.redact import redact, redact_text
from services.lib.secrets.sealing import seal

EVENTS_KEPT = 10_000
REPLIES_KEPT_SEC = 300
STORED_REPLY_SEC = HALT_KEPT_SEC = 86_400
LARGE_REPLY = 64 << 10
LARGE_REPLY_KEPT_SEC = 900
SUMMARY_LENGTH = 400
EVERY_AGENT = "*"

_json = msgspec.json.Encoder().encode


class Step:
    """It gathers the operations that `step.lua` defines. Their names there are the first argument of `_add`."""

    def __init__(self, streams: Streams) -> None:
        self.streams = streams
        self._guards: list[Argument] = []
        self._ack: list[Argument] = []
        self._writes: list[Argument] = []

    def operations(self) -> list[Argument]:
        return self._guards + self._ack + self._writes

    def expect(self, value: Argument | None, *read: Argument) -> None:
        """Applies the step only if the command `read` gives `value`: text, a whole number, or None for nothing."""
        self._guards += ("expect", len(read) + 1, "" if value is None else value, *read)

    def acknowledge(self, stream: str, group: str, entry: bytes) -> None:
        """Applies the step only if nobody has dealt with this entry yet."""
        self._ack = ["acknowledge", 3, stream, group, entry]

    def write(self, *command: Argument) -> None:
        """Changes the worker's own state. A command has at most 7,000 words, which is what Lua can pass on."""
        self._add("write", *command)

    def ignore_errors(self) -> None:
        """Lets each later write fail by itself. This is for the step that reports a failure."""
        self._add("ignore_errors")

    def limit_index(self, index: str, size: int) -> None:
        """Past `size`, drops the oldest of a sorted set of call ids, and its stored reply if it has one."""
        self._add("limit_index", index, size, self.streams.stored(""))

    def publish(self, event: Event) -> None:
        self.write("XADD", self.streams.events, "MAXLEN", "~", EVENTS_KEPT, "*", "m", encode(Envelope(event)))

    def record(self, kind: str, caller: Caller | None = None, *, detail: str = "", **fields: Any) -> None:
        """Adds an audit record, without its secrets. `fields` are those of `AuditRecord`."""
        record = AuditRecord(AUDIT_VERSION, round(time.time(), 6), kind, detail=redact_text(detail), **fields)
        record.args = redact(record.args)
        record.data = redact(record.data or None)
        if caller:
            record.key, record.label = caller.key, caller.label
        self.write("XADD", self.streams.audit, "*", "record", _json(record))

    def begin(self, call: Envelope[Any], origin: dict[str, Any] | None = None) -> None:
        """Sends a new call. Its record is part of the same step: no record, no action."""
        if call.body.audited:
            tool, args = call.body.describe()
            self.record("call", call.caller, call=call.id, target=call.target, tool=tool, args=args, data=origin)
        self.send(call)

    def send(self, call: Envelope[Any]) -> None:
        """Queues a call that already has its record."""
        if call.body.durable:
            self.write("XADD", self.streams.calls(call.target), "*", "m", encode(call))
        else:
            self._add("add_unlogged", self.streams.calls(call.target), encode(call))

    def tell(self, call: Envelope[Any], message: Message, *, store: bool = False) -> None:
        """Sends a note or a reply to whoever made the call. With `store`, it is also stored, where that was asked."""
        if isinstance(message, Secret | Confidential):
            message = seal(message, call.seal_to)
        data = encode(Envelope(message, parent=call.id, sent=time.time()))
        self._add("set_message", data)
        if call.reply_to:
            self._add("write_message", "XADD", self.streams.replies(call.reply_to), "*", "m")
            self.write("EXPIRE", self.streams.replies(call.reply_to), REPLIES_KEPT_SEC)
        if store:
            self._store_message(call.id, len(data))

    def end(self, call: Envelope[Any], reply: Reply) -> None:
        """Answers a call. For an audited one, it also records how it ended."""
        self.tell(call, reply, store=call.body.audited)
        if call.body.audited:
            self.record(
                "result",
                call.caller,
                call=call.id,
                target=call.target,
                tool=call.body.describe()[0],
                outcome=reply.outcome,
                duration_ms=round((time.time() - call.sent) * 1000, 2),
                detail=redact_text(reply.summary(), SUMMARY_LENGTH),
                data=reply.audit_data(),
            )
        if isinstance(reply, Failure) and call.body.forwarded_call:
            self.end(decode_envelope(call.body.forwarded_call), reply)

    def halt(self, reason: str, *subjects: str) -> None:
        """Stops the calls with these ids or keys, also on a worker that is away just now."""
        for subject in subjects:
            expiry = () if subject == EVERY_AGENT else ("EX", HALT_KEPT_SEC)
            self.write("SET", self.streams.halt(subject), reason, *expiry)
        self.publish(Halt(subjects, reason))

    def release(self, subject: str) -> None:
        self.write("DEL", self.streams.halt(subject))

    def _store_message(self, call_id: str, size: int) -> None:
        key = self.streams.stored(call_id)
        storing = Step(self.streams)
        if size > LARGE_REPLY:  # A day of screenshots must not fill Redis, so a stand-in outlives such a reply.
            seconds = max(LARGE_REPLY_KEPT_SEC, STORED_REPLY_SEC * LARGE_REPLY // size)
            stand_in = Text(f"This call has ended. Its result was large, and was kept for only {span(seconds)}.")
            storing._add("write_message", "SETNX", f"{key}:large")
            storing.write("EXPIRE", f"{key}:large", seconds, "NX")
            storing._add("set_message", encode(Envelope(stand_in)))
        storing._add("write_message", "HSETNX", key, "reply")
        storing.write("EXPIRE", key, STORED_REPLY_SEC)
        storing.publish(ReplyStored(call_id))
        self._add("skip_unless_exists", key, len(storing._writes))
        self._writes += storing._writes

    def _add(self, operation: str, *words: Argument) -> None:
        self._writes += (operation, len(words), *words)
