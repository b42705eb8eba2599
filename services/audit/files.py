"""The audit folder: which files it has, in the chain's order, and reading them backwards."""

import fcntl
import itertools
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from services.audit.chain import header_of
from services.lib.config.home import home_dir

DAY_SEC = 86_400
CLOCK_SKEW_SEC = 3600
"""A record from this shortly before a file's day stays in it, so that clocks that differ a little start no file."""
BLOCK_BYTES = 1 << 18
HEAD = "head.json"

_NAME = re.compile(r"audit-(\d{4}-\d\d-\d\d)(?:\.\d+)?\.jsonl")


class DayFile(NamedTuple):
    first_seq: float  # infinite where no line can be read
    path: Path
    start: float  # of its day, in UTC

    def takes(self, when: float) -> bool:
        return self.start - CLOCK_SKEW_SEC <= when < self.start + DAY_SEC


def audit_dir() -> Path:
    return home_dir() / "audit"


def day_files(folder: Path) -> list[DayFile]:
    """Lists the oldest first, by the chain, which a wrong clock can't disorder."""
    found = []
    for path in folder.glob("audit-*.jsonl"):
        with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
            if named := _NAME.fullmatch(path.name):
                first = next((header.seq for line in file if (header := header_of(line))), float("inf"))
                found.append(DayFile(first, path, datetime.fromisoformat(named[1]).replace(tzinfo=UTC).timestamp()))
    return sorted(found)


def new_day_file(folder: Path, when: float, seq: int) -> DayFile:
    """A day that the clock comes back to gets a second file."""
    day = time.strftime("%Y-%m-%d", time.gmtime(when))
    paths = (folder / f"audit-{day}{f'.{number}' if number > 1 else ''}.jsonl" for number in itertools.count(1))
    return DayFile(seq, next(path for path in paths if not path.exists()), when // DAY_SEC * DAY_SEC)


def blocks_backwards(path: Path) -> Iterator[bytes]:
    """Yields runs of whole lines, the last run first. Only the file's last line may lack its newline."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        position = file.seek(0, os.SEEK_END)
        rest = b""
        while position:
            size = min(position, max(BLOCK_BYTES, len(rest)))
            position = file.seek(position - size)
            block = file.read(size) + rest
            cut = (block.find(b"\n") + 1 or len(block)) if position else 0
            rest = block[:cut]
            if cut < len(block):
                yield block[cut:]


def lines_backwards(path: Path) -> Iterator[bytes]:
    for block in blocks_backwards(path):
        yield from reversed(block.splitlines(keepends=True))


def read_head(folder: Path) -> bytes:
    try:
        return (folder / HEAD).read_bytes()
    except FileNotFoundError:
        return b""


@contextmanager
def locked(folder: Path) -> Iterator[int]:
    """While this is held, no batch is half written. It gives the folder's descriptor."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)
