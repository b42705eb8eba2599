"""The audit record: JSON in the field `record` of each entry of the audit stream."""

from typing import Any

import msgspec

AUDIT_VERSION = 1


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
