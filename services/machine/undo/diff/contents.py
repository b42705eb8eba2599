"""Reads what a file held at some moment, from the undo store or else from the disk."""

import hashlib
import io
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from services.lib.tools import Failed
from services.machine.fs.access import open_file
from services.machine.fs.states import CHUNK, State, chunk_name, is_same, state_at
from services.machine.undo.store import Store

MAX_WHOLE = 4 << 20
"""A larger file is never in memory all at once. A longer line makes a file count as binary."""
MAX_CACHED = 6
LINK_MODE = 0o120000


class NotKept(Exception):
    """Neither the store nor the disk has the content any more."""


class Version(NamedTuple):
    """A file or link. It holds the first `length` bytes of what `state` describes, and then `extra`."""

    state: State
    length: int
    path: str = ""  # The disk may still have the content here.
    is_present: bool = False  # The state was read from the disk just now.
    extra: bytes = b""

    @classmethod
    def of(cls, state: State | None, path: str, is_present: bool = False) -> Version | None:
        """A patch knows nothing of folders and special files."""
        if state and state.kind == "link":
            return cls(state, 0, extra=state.target)
        return cls(state, state.size, path, is_present) if state and state.kind == "file" else None

    @classmethod
    def on_disk(cls, path: str) -> Version | None:
        try:
            return cls.of(state_at(path), path, is_present=True)
        except OSError:
            return None

    @property
    def size(self) -> int:
        return self.length + len(self.extra)

    @property
    def mode(self) -> int:
        """Returns one of the three modes that git knows."""
        if self.state.kind == "link":
            return LINK_MODE
        return 0o100755 if self.state.mode & 0o100 else 0o100644


class StoreReader:
    """Serves a thread of its own, so that a long diff holds up no change. `run` works on the store's thread."""

    def __init__(self, store: Store, run: Callable[[Callable[[], object]], object]) -> None:
        self._store = store
        self._run = run
        # A file can have any number of versions, so only the latest few stay in memory.
        self.read_whole = lru_cache(MAX_CACHED)(self._read_whole)

    def ask[T](self, question: Callable[[Store], T]) -> T:
        answers: list[T] = []
        self._run(lambda: answers.append(question(self._store)))
        return answers[0]

    def read(self, version: Version, start: int = 0) -> Iterator[bytes]:
        """Yields the content from `start`, which is within its `length`. Raises `NotKept`."""
        left = version.length - start
        pieces = self._pieces(version, start)
        while left > 0:
            if not (piece := next(pieces, b"")[:left]):
                raise NotKept
            left -= len(piece)
            yield piece
        yield version.extra

    def _read_whole(self, blob: Blob) -> bytes:
        return b"".join(self.read(blob.version))

    def _pieces(self, version: Version, start: int) -> Iterator[bytes]:
        if version.is_present:
            yield from _from_disk(version, start)
            return
        stored = self._store.content(version.state)
        position = 0
        try:
            while piece := self.ask(lambda _: next(stored, b"")):
                if position + len(piece) > start:
                    yield piece[max(start - position, 0) :]
                position += len(piece)
        except Failed, OSError:
            pass
        yield from _from_disk(version, max(start, position))  # Hawser 0.1.0 stored only what a change replaced.


def _from_disk(version: Version, start: int) -> Iterator[bytes]:
    """Stops early where the file is no longer that version."""
    state = version.state
    try:
        with open_file(version.path, "") as file:
            if not (version.is_present or state.chunks or os.fstat(file.fileno()).st_mtime_ns == state.modified):
                return
            index, skipped = divmod(start, CHUNK)
            file.seek(index * CHUNK)
            while chunk := file.read(min(CHUNK, state.size - file.tell())):
                if state.chunks and (chunk_name(chunk),) != state.chunks[index : index + 1]:
                    return
                yield chunk[skipped:]
                index += 1
                skipped = 0
    except Failed, OSError:
        return


@dataclass(eq=False)
class Blob:
    """A version's content. Whatever reads it may raise `NotKept`."""

    version: Version
    reader: StoreReader

    def holding(self, data: bytes) -> Blob:
        return Blob(Version(self.version.state, 0, extra=data), self.reader)

    @property
    def whole(self) -> bytes | None:
        """Returns None for a large one."""
        return self.reader.read_whole(self) if self.version.size <= MAX_WHOLE else None

    def chunks(self) -> Iterator[bytes]:
        return self.reader.read(self.version) if self.whole is None else iter([self.whole])

    def lines(self) -> Iterator[bytes]:
        unfinished = b""
        for chunk in self.chunks():
            lines = io.BytesIO(unfinished + chunk).readlines()
            unfinished = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
            yield from lines
        if unfinished:
            yield unfinished

    @property
    def id(self) -> str:
        """Returns git's name for it."""
        return self._scan[0]

    @property
    def is_binary(self) -> bool:
        return self._scan[1]

    @cached_property
    def _scan(self) -> tuple[str, bool]:
        digest = hashlib.sha1(b"blob %d\0" % self.version.size, usedforsecurity=False)
        is_binary = False
        line_length = 0
        for chunk in self.chunks():
            digest.update(chunk)
            line_length = len(chunk) - chunk.rfind(b"\n") - 1 + (0 if b"\n" in chunk else line_length)
            is_binary = is_binary or b"\0" in chunk or line_length > MAX_WHOLE
        return digest.hexdigest(), is_binary

    def has_content_of(self, other: Blob) -> bool:
        mine, theirs = self.version, other.version
        if mine.size != theirs.size:
            return False
        alike = mine.state == theirs.state or (mine.state.chunks and mine.state.chunks == theirs.state.chunks)
        # To read a large file takes long, and the store may have nothing but its size and time.
        alike = alike or (mine.size > MAX_WHOLE and is_same(mine.state, theirs.state))
        return bool(alike and mine.extra == theirs.extra) or self.id == other.id
