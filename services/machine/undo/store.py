"""The undo store: earlier contents by chunk, the changes that replaced them, and each root's checkpoint."""

import os
import shutil
import sqlite3
import time
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from services.lib.tools import Failed
from services.machine.fs.states import CHUNK, FileStep, State, chunk_name, state_at, walk_states
from services.machine.undo.held import HeldFiles

VERSION = 2
"""Version 2 added the table `held`, and fields at the ends of states and entries. Version 1 needs only that table."""
OUTSIDE = "outside"
"""This key has what changed while a command ran, but not by its doing."""
TRIM_TO = 0.8
CHUNK_OVERHEAD = 100
CACHE_BYTES = 16 << 20
SPARE_BYTES = 128 << 20
"""This much is left free for the rest of the home: the journal, and on the bridge Redis and the audit files."""
_STEPS = msgspec.msgpack.Decoder(list[FileStep])
_COLUMNS = "call, key, label, title, reverts, overlaps, unsure, began, time, paths, undone, seq"


class Change(msgspec.Struct):
    """A command that ran for long may have several, under one `call`."""

    call: str
    key: str
    label: str
    title: str
    reverts: str = ""  # the call that this one undid
    overlaps: bool = False  # other commands were running too
    unsure: bool = False  # somebody else may have saved these files while the command ran
    began: float = 0
    time: float = 0
    paths: int = 0
    undone: bool = False
    seq: int = 0


class CheckpointEntry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """An entry of a checkpoint."""

    state: State
    stamp: int = 0  # changes whenever the file does; 0 if it can't be trusted
    identity: int = 0  # stays the same when it is renamed
    rank: int = 0  # a `scope.Rank`


_ENTRY = msgspec.msgpack.Decoder(CheckpointEntry)


class Store:
    """Only one thread may use it. Nothing is stored until `commit`."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path)
        self._path = path
        self._uncommitted = self._unchecked = 0
        self._excess = 0  # It may pass its limit by this much, since the last trimming could not get it below.
        try:
            self._prepare(path)
            self.held = HeldFiles(self._db, path.parent)
            self._db.commit()
        except BaseException:
            self._db.close()
            raise

    def _prepare(self, path: Path) -> None:
        version = self._pragma("user_version")
        if version > VERSION:
            raise Failed(f"The undo store {path} has format {version}, from a newer Hawser. Update Hawser here.")
        self._db.executescript(f"""
            PRAGMA auto_vacuum = INCREMENTAL;
            PRAGMA locking_mode = EXCLUSIVE;
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            PRAGMA cache_size = -{CACHE_BYTES >> 10};
            PRAGMA journal_size_limit = {4 << 20};
            PRAGMA user_version = {VERSION};
            CREATE TABLE IF NOT EXISTS chunks (name BLOB UNIQUE, data BLOB);
            CREATE TABLE IF NOT EXISTS kept (path BLOB PRIMARY KEY, entry BLOB) WITHOUT ROWID;
            CREATE TABLE IF NOT EXISTS changes (
                seq INTEGER PRIMARY KEY AUTOINCREMENT,
                call, key, label, title, reverts, overlaps, unsure, began, time, paths, undone, steps
            );
            CREATE TABLE IF NOT EXISTS held (name TEXT PRIMARY KEY, needed REAL) WITHOUT ROWID;
            CREATE INDEX IF NOT EXISTS by_call ON changes (call);
        """)

    def commit(self) -> None:
        self._db.commit()
        if self._uncommitted > CHUNK:  # Only a large change needs the whole cache.
            self._db.execute("PRAGMA shrink_memory")
        self._uncommitted = 0

    def rollback(self) -> None:
        self._db.rollback()
        if self._uncommitted > CHUNK:  # The log would go on taking that room.
            with suppress(sqlite3.OperationalError):
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self._uncommitted = 0

    def close(self) -> None:
        self._db.close()

    def put_chunk(self, chunk: bytes) -> bytes:
        name = chunk_name(chunk)
        if self._db.execute("INSERT OR IGNORE INTO chunks VALUES (?, ?)", (name, chunk)).rowcount:
            self._grow(len(chunk) + CHUNK_OVERHEAD)
        return name

    def _grow(self, size: int) -> None:
        self._uncommitted += size
        self._unchecked += size
        if self._unchecked >= CHUNK:
            # What is in the log takes as much room again when it is copied to the database.
            # What is still in the cache is not even in the log.
            disk = shutil.disk_usage(self._path.parent)
            spare = min(SPARE_BYTES, disk.total // 16)
            if disk.free < spare + self._uncommitted + min(self._uncommitted, CACHE_BYTES):
                raise sqlite3.OperationalError(f"it would leave less than {spare >> 20} MiB of its disk free")
            self._unchecked = 0

    def has(self, state: State) -> bool:
        """Says whether the state can be put back."""
        return self.held.has(state) if state.held else state.is_restorable

    def content(self, state: State) -> Iterator[bytes]:
        if state.held:
            if not self.held.has(state):
                raise Failed("The undo store no longer has a large file. Restore that file from a backup.")
            yield from self.held.content(state)
        for name in state.chunks or ():
            row = self._db.execute("SELECT data FROM chunks WHERE name = ?", (name,)).fetchone()
            if not row or chunk_name(row[0]) != name:
                raise Failed("The undo store's copy of a file is damaged. Restore that file from git or a backup.")
            yield row[0]

    def add(self, change: Change, steps: list[FileStep]) -> int:
        now = time.time()
        names = [step.before.held for step in steps if step.before and step.before.held]
        names += [self.held.name_of(step.path) for step in steps if step.raw_source and self._is_held(step)]
        self.held.need(names, promised=change.key != OUTSIDE)
        row = (*msgspec.structs.astuple(change)[:7], change.began or now, now, len(steps), False)
        query = "INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        return self._db.execute(query, (*row, msgspec.msgpack.encode(steps))).lastrowid or 0

    def remove(self, seq: int) -> None:
        self._db.execute("DELETE FROM changes WHERE seq = ?", (seq,))

    def changes(self, call: str = "", key: str = "", since: float | None = None) -> Iterator[Change]:
        """The newest change comes first."""
        of_call = "AND call = :call" if call else "" if key else f"AND key != '{OUTSIDE}'"
        query = f"SELECT {_COLUMNS} FROM changes WHERE :key IN ('', key) AND time >= :since {of_call} ORDER BY seq DESC"
        return (Change(*row) for row in self._db.execute(query, {"call": call, "key": key, "since": since or 0}))

    def steps(self, change: Change) -> list[FileStep]:
        data = self._db.execute("SELECT steps FROM changes WHERE seq = ?", (change.seq,)).fetchone()[0]
        return _STEPS.decode(data)

    def _is_held(self, step: FileStep) -> bool:
        return self.held.contains(step.path)

    def expand(self, steps: list[FileStep]) -> list[FileStep]:
        """Spells out each move of a folder into the store, or out of it, as the deletion or making of its entries."""
        expanded = []
        for step in steps:
            if step.raw_source and self._is_held(step):
                expanded += [FileStep.at(path, state, None) for path, state in self._tree(step.path, step.source)][::-1]
            elif step.raw_source and self.held.contains(step.source):
                expanded += [FileStep.at(path, None, state) for path, state in self._tree(step.source, step.path)]
            else:
                expanded.append(step)
        return expanded

    def _tree(self, held: str, was: str) -> Iterator[tuple[str, State]]:
        """Yields only the folder itself once it has left the store."""
        top = state_at(held)
        for path, state in walk_states(held, top) if top else [(held, State("folder", 0o755))]:
            name = self.held.name_of(path) if state.kind == "file" else ""
            yield was + path[len(held) :], replace(state, held=name)

    def mark_undone(self, call: str, undone: bool) -> None:
        """To undo an undo puts the first change in force again."""
        self._db.execute("UPDATE changes SET undone = ? WHERE call = ?", (undone, call))
        for reverted in {*change.reverts.split() for change in self.changes(call)} - {call}:
            self.mark_undone(reverted, not undone)

    def checkpoint(self, root: str) -> Iterator[tuple[str, CheckpointEntry]]:
        """Each folder comes before what it holds."""
        query = "SELECT path, entry FROM kept WHERE path > ? AND path < ? ORDER BY path"
        return ((os.fsdecode(path), _ENTRY.decode(entry)) for path, entry in self._db.execute(query, _below(root)))

    def save_entries(self, entries: list[tuple[str, CheckpointEntry | None]]) -> None:
        kept = [(os.fsencode(path), msgspec.msgpack.encode(entry)) for path, entry in entries if entry]
        self._db.executemany("REPLACE INTO kept VALUES (?, ?)", kept)
        gone = [(os.fsencode(path),) for path, entry in entries if not entry]
        self._db.executemany("DELETE FROM kept WHERE path = ?", gone)

    def forget_other_roots(self, roots: Iterable[str]) -> None:
        bounds = [_below(root) for root in roots]
        inside = " OR ".join(["0", *["path > ? AND path < ?"] * len(bounds)])
        self._db.execute(f"DELETE FROM kept WHERE NOT ({inside})", [*pair for pair in bounds])

    def size(self) -> int:
        return (self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])

    def trim(self, limit: int, oldest: float) -> None:
        """Drops changes that are too old, and the oldest of the rest if the store is too large."""
        try:
            self._trim_changes(limit, oldest)
        finally:  # On a full disk, only this can make room.
            self.held.sweep(limit - self.size(), oldest)

    def _trim_changes(self, limit: int, oldest: float) -> None:
        first = self._db.execute("SELECT time FROM changes ORDER BY seq LIMIT 1").fetchone()
        if self.size() <= limit + self._excess and not (first and first[0] < oldest - 3600):
            return
        self._db.execute("DELETE FROM changes WHERE time < ?", (oldest,))
        live: set[bytes] = set()
        used = sum(_cost(_ENTRY.decode(entry).state, live) for (entry,) in self._db.execute("SELECT entry FROM kept"))
        # The agents' changes get their room first, or a busy database would push them all out.
        for whose in (f"key != '{OUTSIDE}'", f"key = '{OUTSIDE}'"):
            used = self._keep_newest(whose, limit, used, live)
        dead = [row for row in self._db.execute("SELECT name FROM chunks") if row[0] not in live]
        self._db.executemany("DELETE FROM chunks WHERE name = ?", dead)
        self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")
        self._excess = self.size() - int(limit * TRIM_TO) if self.size() > limit else 0

    def _keep_newest(self, whose: str, limit: int, used: int, live: set[bytes]) -> int:
        """Drops those of these changes that don't fit. Adds the chunks of the rest to `live`, and returns `used`.

        An agent's last call may take twice the limit, which holds both versions of all that a checkpoint copies.
        """
        newest = next((change.call for change in self.changes()), "")
        for seq, call, data in self._db.execute(
            f"SELECT seq, call, steps FROM changes WHERE {whose} ORDER BY seq DESC"
        ):
            more: set[bytes] = set()
            states = [state for step in _STEPS.decode(data) for state in (step.before, step.after) if state]
            total = used + len(data) + 200 + sum(_cost(state, more, live) for state in states)
            if total > limit * TRIM_TO and (call != newest or total > 2 * limit):
                # A call is undone whole or not at all.
                calls = f"SELECT call FROM changes WHERE {whose} AND seq <= ?"
                self._db.execute(f"DELETE FROM changes WHERE call IN ({calls})", (seq,))
                break
            used = total
            live |= more
        return used


def _below(root: str) -> tuple[bytes, bytes]:
    start = os.fsencode(os.path.join(root, ""))
    return start, start[:-1] + bytes([start[-1] + 1])


def _cost(state: State, seen: set[bytes], known: Container[bytes] = ()) -> int:
    """Returns the room that its chunks add to those `seen` and `known`. They are `seen` afterwards."""
    chunks = state.chunks or ()
    new = {name for name in chunks if name not in seen and name not in known}
    seen |= new
    return CHUNK_OVERHEAD + len(new) * (state.size // max(len(chunks), 1) + CHUNK_OVERHEAD)
