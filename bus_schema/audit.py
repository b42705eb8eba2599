"""The audit record: JSON in the field `record` of each entry of the audit stream."""

from typing import Any

import msgspec

from bus_schema.base import Record, RepeatableRequest, Reply

AUDIT = "audit"
AUDIT_VERSION = 1
DURATION_BOUNDS_MS = (1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, 60_000)


class AuditRecord(msgspec.Struct, omit_defaults=True):
    """A call has two records with the same `call`: kind `call` before it runs, and `result` when it ends."""

    version: int
    time: float
    kind: str  # call, result, refusal, login_failed, key, machine, approval, pause, rejected, board, server, tunnel
    call: str = ""
    key: str = ""
    label: str = ""
    target: str = ""
    tool: str = ""
    args: dict[str, Any] | None = None
    outcome: str = ""
    duration_ms: float | None = None
    detail: str = ""
    data: dict[str, Any] | None = None


class LoggedRecord(AuditRecord, omit_defaults=True):
    """A record with its place: a line of an audit file, or an entry of the stream, which has no `seq` yet."""

    seq: int = 0
    entry: str = ""  # its id in the stream


class AuditPage(Reply):
    records: list[LoggedRecord] = []  # newest first
    before: int = 0  # asks for the next page; 0 if there is none


class SearchAudit(RepeatableRequest[AuditPage]):
    """Asks the audit worker for the newest records on disk that fit every field given."""

    text: str = ""  # words that must all appear, in any letter case
    kind: str = ""
    key: str = ""  # a key's id or label
    tool: str = ""
    target: str = ""
    call: str = ""
    outcome: str = ""
    failed: bool = False
    since: float = 0
    until: float = 0
    before: int = 0  # a `seq`
    before_entry: str = ""  # the same, for a record known by its id in the stream
    limit: int = 100
    whole_calls: bool = False  # also the other records of each call that is found


class CallCount(Record):
    tool: str
    outcome: str
    count: int


class AuditCounts(Reply):
    """What the audit worker has written since it started."""

    records: dict[str, int] = {}  # by kind
    calls: list[CallCount] = []
    durations: list[int] = []  # calls in each of `DURATION_BOUNDS_MS`, and then above them
    duration_sum_ms: float = 0


class CountAudit(RepeatableRequest[AuditCounts]):
    pass


FAILURE_KINDS = ("refusal", "login_failed", "rejected")


def is_failure(record: AuditRecord) -> bool:
    return record.kind in FAILURE_KINDS or (record.kind == "result" and record.outcome != "ok")


def record_schema() -> dict[str, Any]:
    """The JSON Schema of a record in the stream."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(AuditRecord)}
