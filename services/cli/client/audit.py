"""What `hawser audit` prints: the files, and whatever a running bridge has not written to them yet."""

import asyncio
import itertools
import sys
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import msgspec
from nacl.signing import VerifyKey

from bus_schema.audit import LoggedRecord, SearchAudit
from bus_schema.streams import machine_name
from services.audit.chain import signing_key
from services.audit.files import audit_dir, read_head
from services.audit.search import matches, search
from services.audit.verify import verify
from services.cli.terminal.output import print_json
from services.lib.bus import audit_feed
from services.lib.bus.bus import entry_order
from services.lib.bus.owner import owner_bus
from services.lib.runtime.text import one_line, visible
from services.lib.tools import Failed, Invalid, NotFound

FOLLOW_SEC = 0.1
REDIS_SEC = 3


def show(query: SearchAudit, as_json: bool, *, follow: bool = False, say_if_more: bool = False) -> None:
    folder = audit_dir()
    last = next(search(folder, SearchAudit()), None)
    seq = last.seq if last else 0
    most = query.limit + 1 if query.limit else None
    unwritten = asyncio.run(_unwritten(last.entry if last else audit_feed.START, query, most))
    query.before = seq + 1
    found = list(itertools.islice(itertools.chain(reversed(unwritten), search(folder, query)), most))
    for record in reversed(found[: query.limit or None]):
        _print(record, as_json)
    if not found and not follow:
        print("No record fits." if last else "Nothing has been recorded yet.", file=sys.stderr)
    elif say_if_more and len(found) == most:
        print(f"These are the newest {query.limit}; --limit 0 shows all.", file=sys.stderr)
    shown = unwritten[-1].entry if unwritten else ""  # The records up to this one were printed from Redis.
    head = None
    while follow:
        sys.stdout.flush()
        while head == (newest := read_head(folder)):
            time.sleep(FOLLOW_SEC)
        head = newest
        for record in reversed(_newer(folder, seq)):
            if not shown or entry_order(record.entry) > entry_order(shown):
                _print(record, as_json)
            if record.entry == shown:
                shown = ""
            seq = record.seq


def _newer(folder: Path, seq: int) -> list[LoggedRecord]:
    return list(itertools.takewhile(lambda record: record.seq > seq, search(folder, SearchAudit())))


async def _unwritten(after: str, query: SearchAudit, most: int | None) -> deque[LoggedRecord]:
    found = deque[LoggedRecord](maxlen=most)
    with suppress(Failed, TimeoutError):
        async with asyncio.timeout(REDIS_SEC), owner_bus() as bus:
            while audit_feed.is_entry_id(after):
                entries = await audit_feed.entries_after(bus, after)
                found.extend(audit_feed.as_logged_record(entry) for entry in entries if matches(query, entry[1]))
                after = entries[-1][0] if len(entries) == audit_feed.BATCH else ""
    return found


def _print(record: LoggedRecord, as_json: bool) -> None:
    print(msgspec.json.encode(record).decode() if as_json else describe(record))


def describe(record: LoggedRecord) -> str:
    took = "" if record.duration_ms is None else f"{record.duration_ms:.1f} ms"
    about = record.args or (None if record.detail else record.data)
    words = (
        record.call,
        record.label,
        machine_name(record.target),
        record.tool,
        record.outcome,
        took,
        one_line(msgspec.json.encode(about).decode(), 200) if about else "",
        one_line(record.detail, 200),
    )
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.time))
    return f"{when}  {one_line(record.kind):<8}  " + "  ".join(one_line(word, 200) for word in words if word)


def report(folder: str | None, public_key: str | None, as_json: bool) -> int:
    try:
        key = VerifyKey(bytes.fromhex(public_key)) if public_key else signing_key().verify_key
    except ValueError:
        raise Invalid("--public-key must be the 64 hex digits that `hawser audit verify` prints.") from None
    found = verify(Path(folder), key) if folder else verify(audit_dir(), key, asyncio.run(_acknowledged_head()))
    if folder and found.ok and not found.files:
        raise NotFound(f"{folder} has no audit files. Name the folder that holds audit-YYYY-MM-DD.jsonl.")
    if as_json:
        print_json(found)
    elif found.ok:
        removed = f" Records before {found.first} were removed under audit.keep_days." if found.first > 1 else ""
        files = "1 file" if found.files == 1 else f"{found.files} files"
        print(f"Intact: {found.records} records in {files}.{removed}\nPublic key: {found.public_key}")
    else:
        print("\n".join(["The audit files are not as they were written.", *map(visible, found.problems)]))
    return 0 if found.ok else 1


async def _acknowledged_head() -> bytes:
    with suppress(Failed, TimeoutError):
        async with asyncio.timeout(REDIS_SEC), owner_bus() as bus:
            return (await audit_feed.acknowledged(bus))[1]
    return b""
