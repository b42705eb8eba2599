"""A step: state, messages and audit records that reach Redis together or not at all. Building one does no I/O."""

import time
from typing import Any

import msgspec

from bus_schema.audit import AUDIT_VERSION, AuditRecord
from bus_schema.base import Caller, Envelope, Event, Message, Reply
from bus_schema.calls import Halt, Job, JobEnded, Text
from bus_schema.codec import encode
from bus_schema.keys import Secret
from bus_schema.streams import Streams
from services.lib.bus.connection import Argument
from services.lib.runtime.text import one_line, span
from services.lib.secrets.redact import redact, redact_text
from services.lib.secrets.sealing import seal
from services.lib.tools.call import digest

EVENTS_KEPT = 10_000
REPLIES_KEPT_SEC = 300
JOB_KEPT_SEC = 86_400
LARGE_REPLY = 64 << 10
LARGE_REPLY_KEPT_SEC = 900
RUNNING_JOB_KEPT_SEC = 30 * 86_400
JOBS_PER_KEY = 10_000
SUMMARY_LENGTH = 400
EVERY_AGENT = "*"

_json = msgspec.json.Encoder().encode


def job_of(call: Envelope[Any]) -> Job:
    tool, args = call.body.describe()
    first = next((value for value in args.values() if isinstance(value, str)), "")
    title = one_line(redact_text(first, 200), 80)
    return Job(call.id, call.caller.key, call.target, tool, call.sent, title, digest(call.target, tool, args))


class Step:
    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._prefix = streams.prefix
        self._guards: list[Argument] = []
        self._ack: list[Argument] = []
        self._writes: list[Argument] = []

    def operations(self) -> list[Argument]:
        return self._guards + self._ack + self._writes

    def expect(self, value: Argument | None, *read: Argument) -> None:
        """Applies the step only if the command `read` gives `value`: text, a whole number, or None for nothing."""
        self._guards += ("expect", len(read) + 1, "" if value is None else value, *read)

    def write(self, *command: Argument) -> None:
        """Changes the worker's own state. At most 7,000 words, which is what Lua can pass on."""
        self._writes += ("do", len(command), *command)

    def acknowledge(self, stream: str, group: str, entry: bytes) -> None:
        """Applies the step only if nobody has dealt with this entry yet."""
        self._ack = ["ack", 3, stream, group, entry]

    def publish(self, event: Event) -> None:
        self.write(*self._publication(event))

    def record(self, kind: str, caller: Caller | None = None, *, detail: str = "", **fields: Any) -> None:
        """Adds an audit record, without its secrets. `fields` are those of `AuditRecord`."""
        record = AuditRecord(AUDIT_VERSION, round(time.time(), 6), kind, detail=redact_text(detail), **fields)
        record.args, record.data = redact(record.args), redact(record.data or None)
        if caller:
            record.key, record.label = caller.key, caller.label
        self.write("XADD", self._streams.audit, "*", "record", _json(record))

    def begin(self, call: Envelope[Any], origin: dict[str, Any] | None = None) -> None:
        """Sends a new call. Its record is part of the same step: no record, no action."""
        if call.body.audited:
            tool, args = call.body.describe()
            self.record("call", call.caller, call=call.id, target=call.target, tool=tool, args=args, data=origin)
        self.send(call)

    def send(self, call: Envelope[Any]) -> None:
        """Queues a call that already has its record."""
        if call.body.durable:
            self.write("XADD", self._streams.calls(call.target), "*", "m", encode(call))
        else:
            self._writes += ("unlogged", 2, self._streams.calls(call.target), encode(call))

    def tell(self, call: Envelope[Any], message: Message) -> bytes:
        """Sends a note or a reply to whoever made the call, and returns it as encoded."""
        message = seal(message, call.seal_to) if isinstance(message, Secret) else message
        data = encode(Envelope(message, parent=call.id, sent=time.time()))
        if call.reply_to:
            self._writes += ("tell", 3, self._streams.replies(call.reply_to), REPLIES_KEPT_SEC, data)
        return data

    def end(self, call: Envelope[Any], reply: Reply) -> None:
        """Answers a call, records how it ended, and keeps the reply if the call is a job."""
        data = self.tell(call, reply)
        if not call.body.audited:
            return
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
        if reply.has_more:
            self.keep(call)
        self.keep_reply(call.id, data, told=bool(call.reply_to))

    def keep(self, call: Envelope[Any]) -> None:
        """Makes a call a job."""
        job, index = f"{self._prefix}:job:{call.id}", f"{self._prefix}:jobs:{call.caller.key}"
        self.write("HSETNX", job, "job", encode(job_of(call)))
        self.write("EXPIRE", job, RUNNING_JOB_KEPT_SEC, "NX")
        self.write("ZADD", index, call.sent, call.id)
        self.write("EXPIRE", index, RUNNING_JOB_KEPT_SEC)
        self._writes += ("cap", 3, index, JOBS_PER_KEY, f"{self._prefix}:job:")

    def keep_reply(self, call_id: str, data: bytes, told: bool = False) -> None:
        """If this step has just `told` it, it does not go to Redis a second time."""
        job, reply = f"{self._prefix}:job:{call_id}", b"" if told else data
        commands: list[tuple[Argument, ...]] = []
        if len(data) > LARGE_REPLY:  # A day of screenshots must not fill Redis. The job itself stays, and never reruns.
            seconds = max(LARGE_REPLY_KEPT_SEC, JOB_KEPT_SEC * LARGE_REPLY // len(data))
            commands.append(("SET", f"{job}:large", reply, "NX", "EX", seconds))
            gone = Text(f"This call has ended. Its result was large, and was kept for only {span(seconds)}.")
            reply = encode(Envelope(gone))
        ended = self._publication(JobEnded(call_id))
        for command in (*commands, ("HSETNX", job, "reply", reply), ("EXPIRE", job, JOB_KEPT_SEC), ended):
            self._writes += ("if", len(command) + 1, job, *command)

    def halt(self, reason: str, *subjects: str) -> None:
        """Stops the calls with these ids or keys, also on a worker that is away just now."""
        for subject in subjects:
            expiry = () if subject == EVERY_AGENT else ("EX", JOB_KEPT_SEC)
            self.write("SET", f"{self._prefix}:halt:{subject}", reason, *expiry)
        self.publish(Halt(subjects, reason))

    def release(self, subject: str) -> None:
        self.write("DEL", f"{self._prefix}:halt:{subject}")

    def _publication(self, event: Event) -> tuple[Argument, ...]:
        return "XADD", self._streams.events, "MAXLEN", "~", EVENTS_KEPT, "*", "m", encode(Envelope(event))
