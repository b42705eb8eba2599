"""Reading, acknowledging and trimming the audit stream. A reader only reads, so it costs Redis no fsync."""

import asyncio
import re
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any, Self

import msgspec

from bus_schema.audit import AUDIT, AUDIT_VERSION, AuditRecord, LoggedRecord
from services.lib.bus.bus import BLOCK_MS, Bus, payload
from services.lib.bus.connection import CommandFailed, Connection
from services.lib.secrets.redact import redact_text

START = "0-0"
BATCH = 1000
LAST_TIME = 253_402_300_799  # the end of the year 9999

type Entry = tuple[str, AuditRecord]

_decode = msgspec.json.Decoder(AuditRecord).decode


def is_entry_id(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,19}-[0-9]{1,19}", text))


def read_record(entry: str, data: bytes) -> AuditRecord:
    """An entry that is no record of this version becomes a `rejected` record, which quotes it."""
    try:
        record = _decode(data)
        if record.version > AUDIT_VERSION:
            raise ValueError(f"it has version {record.version}, and this Hawser reads {AUDIT_VERSION}")
        if not 0 <= record.time <= LAST_TIME:
            raise ValueError("its time is out of range")
        return record
    except (ValueError, RecursionError) as error:
        why = f"audit entry {entry} can't be read: {error}"
        quoted = redact_text(data.decode(errors="replace"))
        return AuditRecord(AUDIT_VERSION, round(time.time(), 6), "rejected", detail=why, data={"entry": quoted})


def as_logged_record(entry: Entry) -> LoggedRecord:
    return LoggedRecord(**msgspec.structs.asdict(entry[1]), entry=entry[0])


def _entries(found: Iterable[Any]) -> list[Entry]:
    return [(entry.decode(), read_record(entry.decode(), payload(fields))) for entry, fields in found]


async def newest(bus: Bus, count: int) -> list[Entry]:
    """Returns the last entries, oldest first."""
    return _entries(reversed(await bus.read("XREVRANGE", bus.streams.audit, "+", "-", "COUNT", count)))


async def entries_after(bus: Bus, entry: str) -> list[Entry]:
    return _entries(await bus.read("XRANGE", bus.streams.audit, f"({entry}", "+", "COUNT", BATCH))


async def holds(bus: Bus, entry: str) -> bool:
    return bool(await bus.read("XRANGE", bus.streams.audit, entry, entry))


class Feed:
    """Follows the stream on a connection of its own."""

    def __init__(self, bus: Bus, after: str) -> None:
        self._stream = bus.streams.audit
        self._connection = Connection(bus.url)
        self.after = after

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connection.close()

    async def read(self) -> list[Entry] | None:
        """Waits a moment for the next entries. Returns None if `after` is gone, and so may be what followed it."""
        after = self.after
        found, kept = await asyncio.gather(
            self._connection.execute("XREAD", "COUNT", BATCH, "BLOCK", BLOCK_MS, "STREAMS", self._stream, after),
            self._connection.execute("XRANGE", self._stream, after, after),
        )
        if not kept and after != START:
            return None
        entries = _entries(found[0][1]) if found else []
        self.after = entries[-1][0] if entries else after
        return entries


def _progress_key(bus: Bus) -> str:
    return f"{bus.streams.prefix}:{AUDIT}:written"


async def acknowledged(bus: Bus) -> tuple[str, bytes]:
    """Returns the last entry that is known to be on disk, and the signed head of the files at that time."""
    entry, head = await bus.read("HMGET", _progress_key(bus), "entry", "head")
    return entry.decode() if entry else START, head or b""


async def acknowledge(bus: Bus, entry: str, head: bytes, tail: int, max_bytes: int) -> None:
    """Notes that all up to `entry` is on disk, and trims what is both on disk and beyond the tail."""
    length = await bus.read("XLEN", bus.streams.audit)
    with suppress(CommandFailed):  # An ACL may hide this.
        size = await bus.read("MEMORY", "USAGE", bus.streams.audit, "SAMPLES", 50) or 0
        if size > max_bytes:
            tail = min(tail, length * max_bytes // size)
    step = bus.step()
    step.write("DEL", _progress_key(bus))  # A first write that frees memory lets the step pass a full Redis.
    step.write("HSET", _progress_key(bus), "entry", entry, "head", head)
    if length > tail:
        step.write("XTRIM", bus.streams.audit, "MINID", "~", entry, "LIMIT", length - tail)
    await bus.commit(step, patience=0)


async def audit_lag(bus: Bus) -> float:
    """Returns the age in seconds of the oldest record that is not known to be on disk."""
    entry, _ = await acknowledged(bus)
    waiting = _entries(await bus.read("XRANGE", bus.streams.audit, f"({entry}", "+", "COUNT", 1))
    return max(0, time.time() - waiting[0][1].time) if waiting else 0


async def stream_lengths(bus: Bus, targets: Collection[str]) -> dict[str, int]:
    """Counts the calls that each target has not answered yet."""
    lengths = await asyncio.gather(*(bus.read("XLEN", bus.streams.calls(target)) for target in targets))
    return dict(zip(targets, lengths, strict=True))
