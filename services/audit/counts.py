"""Running totals of what was written, for `/metrics`."""

import bisect
from collections import Counter
from collections.abc import Iterable

from bus_schema.audit import DURATION_BOUNDS_MS, AuditCounts, AuditRecord, CallCount

MAX_SERIES = 2000


class Counts:
    def __init__(self) -> None:
        self._records = Counter[str]()
        self._calls = Counter[tuple[str, str]]()
        self._durations = [0] * (len(DURATION_BOUNDS_MS) + 1)
        self._sum_ms = 0.0

    def add(self, records: Iterable[AuditRecord]) -> None:
        for record in records:
            self._records[record.kind] += 1
            if record.kind == "refusal":  # Its tool's name is whatever the caller sent.
                self._calls["", record.outcome] += 1
            elif record.kind == "result":
                has_room = (record.tool, record.outcome) in self._calls or len(self._calls) < MAX_SERIES
                self._calls[record.tool if has_room else "", record.outcome] += 1
                duration = max(record.duration_ms or 0, 0)
                self._durations[bisect.bisect_left(DURATION_BOUNDS_MS, duration)] += 1
                self._sum_ms += duration

    def now(self) -> AuditCounts:
        calls = [CallCount(tool, outcome, count) for (tool, outcome), count in sorted(self._calls.items())]
        return AuditCounts(dict(self._records), calls, list(self._durations), self._sum_ms)
