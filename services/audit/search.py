"""Finding records, newest first. Whole blocks of a file are ruled out as bytes, and only likely lines are parsed."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from bus_schema.audit import FAILURE_KINDS, AuditPage, AuditRecord, LoggedRecord, SearchAudit, is_failure
from services.audit.chain import header_of
from services.audit.files import CLOCK_SKEW_SEC, DAY_SEC, blocks_backwards, day_files

MAX_PAGE = 2000
MAX_PAGE_BYTES = 8 << 20
_EXACT = ("kind", "tool", "target", "call", "outcome")
_SEARCHED = (*_EXACT, "key", "label", "args", "detail", "data")
_NEARBY = 50_000  # how many records from a page the other half of a call is looked for
_CALL = re.compile(rb'"call":"([^"]*)"')
_FAILURE = re.compile(rb'"(?:outcome":"(?!ok")|kind":"(?:%s)")' % "|".join(FAILURE_KINDS).encode())

_decode = msgspec.json.Decoder(LoggedRecord).decode
_encode = msgspec.json.Encoder().encode


def matches(query: SearchAudit, record: AuditRecord) -> bool:
    if any((wanted := getattr(query, name)) and getattr(record, name) != wanted for name in _EXACT):
        return False
    if (query.key and query.key not in (record.key, record.label)) or (query.failed and not is_failure(record)):
        return False
    if record.time < query.since or (query.until and record.time >= query.until):
        return False
    words = query.text.lower().split()
    said = " ".join(_texts([getattr(record, name) for name in _SEARCHED])).lower() if words else ""
    return all(word in said for word in words)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        yield from (*_texts(each) for each in members)
    elif value is not None:
        yield str(value)


def search(folder: Path, query: SearchAudit) -> Iterator[LoggedRecord]:
    """Yields every record that fits, whatever `limit` says."""
    for line in _likely_lines(folder, query):
        try:
            record = _decode(line)
        except ValueError, RecursionError:
            continue  # The line is half written, or `verify` has something to say.
        if (not query.before or record.seq < query.before) and matches(query, record):
            yield record


def page(folder: Path, query: SearchAudit) -> AuditPage:
    if query.before_entry:
        query = msgspec.structs.replace(query, before=_seq_of(folder, query.before_entry))
    limit = max(1, min(query.limit, MAX_PAGE))
    records = []
    size = 0
    for record in itertools.islice(search(folder, query), limit):
        records.append(record)
        size += len(_encode(record))
        if size > MAX_PAGE_BYTES:
            break
    more = size > MAX_PAGE_BYTES or len(records) == limit
    before = records[-1].seq if more else 0
    return AuditPage(_with_their_calls(folder, records) if query.whole_calls else records, before)


def _seq_of(folder: Path, entry: str) -> int:
    """Returns 0 for an entry that is not on disk yet."""
    mark = b'"entry":%s,"version"' % _encode(entry)
    for block in _blocks(folder, SearchAudit()):
        if (at := block.find(mark)) >= 0:
            return _first_seq(block[block.rfind(b"\n", 0, at) + 1 :])
    return 0


def _with_their_calls(folder: Path, found: list[LoggedRecord]) -> list[LoggedRecord]:
    """Adds the record of each found result's call, and the result of each found call."""
    halves = {(each.call, each.kind) for each in found if each.kind in ("call", "result")}
    wanted = {(call, "result" if kind == "call" else "call") for call, kind in halves} - halves
    if not wanted:
        return found
    names = {call.encode() for call, _ in wanted}
    whole = list(found)
    for block in _blocks(folder, SearchAudit(before=found[0].seq + _NEARBY)):
        if not names.isdisjoint(_CALL.findall(block)):
            for line in block.splitlines():
                if (named := _CALL.search(line)) and named[1] in names and header_of(line):
                    record = _decode(line)
                    if (record.call, record.kind) in wanted:
                        wanted.remove((record.call, record.kind))
                        whole.append(record)
        if not wanted or _first_seq(block) < found[-1].seq - _NEARBY:
            break
    return sorted(whole, key=lambda record: -record.seq)


def _first_seq(block: bytes) -> int:
    header = header_of(block[: block.find(b"\n")])
    return header.seq if header else 0


def _blocks(folder: Path, query: SearchAudit) -> Iterator[bytes]:
    for file in reversed(day_files(folder)):
        too_new = (query.before and file.first_seq >= query.before) or 0 < query.until < file.start - CLOCK_SKEW_SEC
        if not too_new and file.start + DAY_SEC > query.since:
            blocks = blocks_backwards(file.path)
            yield from (block for block in blocks if not query.before or _first_seq(block) < query.before)


def _likely_lines(folder: Path, query: SearchAudit) -> Iterator[bytes]:
    exact = [b'"%s":%s' % (name.encode(), _encode(getattr(query, name))) for name in _EXACT if getattr(query, name)]
    exact += [_encode(query.key)] if query.key else []
    words = [_encode(word)[1:-1] for word in query.text.lower().split()]
    lower = bytes.lower if query.text.isascii() else lambda data: data.decode(errors="replace").lower().encode()

    def likely(data: bytes) -> bool:
        if not all(map(data.__contains__, exact)) or (query.failed and not _FAILURE.search(data)):
            return False
        return not words or all(map(lower(data).__contains__, words))

    for block in filter(likely, _blocks(folder, query)):
        yield from filter(likely, reversed(block.splitlines()))
