"""Copies a file that a program may be writing to. A copy that mixes two versions is never passed off as whole."""

import errno
import os
import sys
import time
from contextlib import suppress

from msgspec.structs import replace

from services.machine.fs.platforms import attributes_of, open_reader
from services.machine.fs.states import CHUNK, PutChunk, State, chunk_name, chunks_of, state_of, with_content

COARSEST_CLOCK_NS = 2_000_000_000
TICK_NS = 20_000_000
MAX_LOCKED_BYTES = 64 << 20
"""A database's writer waits while this much is read into memory, which takes some hundredths of a second."""
LOCK_WAIT_SEC = 0.25
_JOURNAL = "-journal"
_HEADER = b"SQLite format 3\0"
_SMALLEST_PAGE = 512
_PENDING_BYTE, _RESERVED_BYTE, _SHARED_FIRST, _SHARED_SIZE = 1 << 30, (1 << 30) + 1, (1 << 30) + 2, 510
"""SQLite's file format sets these bytes aside for its locks."""


def whole_copy(path: str, state: State, put_chunk: PutChunk, start: tuple[bytes, ...] = ()) -> State | None:
    """Works like `with_content`, but returns None if the file would not hold still."""
    if _is_database(path, state) and not _is_idle(path):
        return _copy_database(path, put_chunk)
    began = time.time_ns()
    copy = with_content(path, state, put_chunk, start)
    if path.endswith(_JOURNAL) and _is_in_transaction(path, copy):
        # The database is copied between transactions. This journal would roll back pages of another version.
        return replace(copy, size=0, chunks=())
    if _is_unchanged(path, copy, began):
        return copy
    now = state_of(path, os.lstat(path))
    if now.kind != "file" or now.size > 2 * state.size + 16 * CHUNK:  # No room was set aside for so much.
        return None
    # Two readings that agree show one version, even of a file that keeps growing.
    first = copy if now.size == copy.size else with_content(path, now, chunk_name, start)
    second = with_content(path, now, put_chunk, start)
    return second if first.chunks == second.chunks else None


def _is_unchanged(path: str, copy: State, began: int) -> bool:
    """A second write within a tick of the clock would leave the file's time as it was."""
    found = os.lstat(path)
    is_same = (found.st_size, found.st_mtime_ns) == (copy.size, copy.modified)
    return is_same and found.st_ctime_ns < began - TICK_NS


def _is_database(path: str, state: State) -> bool:
    return bool(state.size) and not state.size % _SMALLEST_PAGE and _start_of(path) == _HEADER


def _start_of(path: str) -> bytes:
    with suppress(OSError), open_reader(path, buffering=0) as file:
        return file.read(len(_HEADER))
    return b""


def _is_idle(database: str) -> bool:
    """An idle database needs no lock, and some programs never give theirs up."""
    is_quiet = time.time_ns() - os.lstat(database).st_ctime_ns > COARSEST_CLOCK_NS
    return is_quiet and not any(_start_of(database + _JOURNAL))


def _copy_database(path: str, put_chunk: PutChunk) -> State | None:
    with open_reader(path) as file:
        if not _wait_for_shared_lock(file.fileno()):
            return None
        state = replace(state_of(path, os.fstat(file.fileno())), attributes=attributes_of(file.fileno()))
        data = file.read(state.size) if state.size <= MAX_LOCKED_BYTES else None
        # The lock does not hold off a write-ahead log, nor a program that is not SQLite.
        is_whole = os.fstat(file.fileno()).st_mtime_ns == state.modified
    if data is not None:
        return replace(state, size=len(data), chunks=chunks_of(data, put_chunk)) if is_whole else None
    time.sleep(TICK_NS / 1e9)  # It was whole under the lock, and from now on any write shows in its time.
    began = time.time_ns()
    if not _is_unchanged(path, state, began):
        return None
    copy = with_content(path, state, put_chunk)
    return copy if _is_unchanged(path, copy, began) else None


def _is_in_transaction(journal: str, copy: State) -> bool:
    """The journal that a crash has left is not, and its database is right only together with it."""
    database = journal.removesuffix(_JOURNAL)
    if _start_of(database) != _HEADER:
        return False
    with open_reader(database) as file:
        if not _lock(file.fileno(), _RESERVED_BYTE, 1):
            return True
    try:
        return os.lstat(journal).st_mtime_ns != copy.modified
    except FileNotFoundError:
        return True


def _wait_for_shared_lock(descriptor: int) -> bool:
    """Takes the locks of a reader, until the file is closed. SQLite itself could write to the folder on opening it."""
    deadline = time.monotonic() + LOCK_WAIT_SEC
    while not (_lock(descriptor, _PENDING_BYTE, 1) and _lock(descriptor, _SHARED_FIRST, _SHARED_SIZE)):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


def _lock(descriptor: int, start: int, length: int) -> bool:
    """Returns False if a writer has these bytes. Where there are no such locks, only a file's time tells."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, length, start)
        except OSError as error:
            return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True
