"""Describes what is at a path, and how a change altered it."""

import errno
import hashlib
import os
import stat
from collections.abc import Callable, Container, Iterator
from typing import Literal

import msgspec

from services.machine.fs.platforms import Attributes, Folder, attributes_of, open_exactly

CHUNK = 1 << 20
IMMUTABLE = -1
"""This stands for the time of a git object, whose name says what it holds. Git changes that time now and then."""
_NOTHING_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ESTALE)

type PutChunk = Callable[[bytes], bytes]
"""Takes a chunk of a file, and returns its name."""


class State(msgspec.Struct, frozen=True, array_like=True, gc=False):
    kind: Literal["file", "folder", "link", "special"]
    mode: int = 0
    owner: tuple[int, int] | None = None
    size: int = 0
    modified: int = 0
    chunks: tuple[bytes, ...] | None = None  # a file's content; None if it was not read
    target: bytes = b""  # of a link
    attributes: Attributes | None = None  # None if they were not read, or the file is new
    held: str = ""  # the name under which the undo store has the file itself, in place of its chunks

    @property
    def is_restorable(self) -> bool:
        return self.kind in ("folder", "link") or self.chunks is not None or bool(self.held)


class Tail(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Bytes that are added to a file's end where it lies, or `cut` off again."""

    start: int
    data: bytes
    cut: bool = False


class FileStep(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """None means that nothing is there. A rename from `source` to `path` has no states, nor has a `tail`."""

    raw_path: bytes  # bytes, since a name need not be Unicode
    before: State | None = None
    after: State | None = None
    raw_source: bytes = b""
    tail: Tail | None = None

    @classmethod
    def at(cls, path: str, before: State | None, after: State | None) -> FileStep:
        return cls(os.fsencode(path), before, after)

    @classmethod
    def move(cls, source: str, path: str) -> FileStep:
        return cls(os.fsencode(path), raw_source=os.fsencode(source))

    @property
    def path(self) -> str:
        return os.fsdecode(self.raw_path)

    @property
    def source(self) -> str:
        return os.fsdecode(self.raw_source)


def paths_of(steps: list[FileStep]) -> set[str]:
    return {os.fsdecode(raw) for step in steps for raw in (step.raw_path, step.raw_source) if raw}


def chunk_name(chunk: bytes) -> bytes:
    return hashlib.sha256(chunk).digest()[:20]


def chunks_of(data: bytes, put_chunk: PutChunk) -> tuple[bytes, ...]:
    return tuple(put_chunk(data[at : at + CHUNK]) for at in range(0, len(data), CHUNK))


def is_same(a: State | None, b: State | None) -> bool:
    if a is None or b is None:
        return a is b
    if (a.kind, a.mode, a.size, a.target) != (b.kind, b.mode, b.size, b.target):
        return False
    if a.chunks is None or b.chunks is None:
        return a.modified == b.modified or IMMUTABLE in (a.modified, b.modified)
    return a.chunks == b.chunks


def state_of(path: str, found: os.stat_result) -> State:
    """Returns everything but a file's content."""
    mode = stat.S_IMODE(found.st_mode)
    owner = (found.st_uid, found.st_gid)
    if stat.S_ISREG(found.st_mode):
        return State("file", mode, owner, found.st_size, found.st_mtime_ns)
    if stat.S_ISLNK(found.st_mode):
        return State("link", target=os.fsencode(os.readlink(path)))
    return State("folder" if stat.S_ISDIR(found.st_mode) else "special", mode, owner)


def state_at(path: str) -> State | None:
    """Nothing is at a path that has a link above it."""
    try:
        with Folder(os.path.dirname(path)) as folder:
            found = folder.stat(os.path.basename(path))
        return found and state_of(path, found)
    except OSError as error:
        if error.errno in _NOTHING_THERE:
            return None
        raise


def with_content(path: str, state: State, put_chunk: PutChunk, start: tuple[bytes, ...] = ()) -> State:
    """Reads no more than `state.size`, however the file grows meanwhile.

    The file is taken to begin with the whole chunks `start` if it has the last of them in its place.
    """
    if state.kind != "file":
        return state
    chunks: list[bytes] = []
    descriptor = open_exactly(path)
    try:
        attributes = attributes_of(descriptor)
        if start:
            os.lseek(descriptor, (len(start) - 1) * CHUNK, os.SEEK_SET)
            chunks += start if chunk_name(os.read(descriptor, CHUNK)) == start[-1] else ()
            os.lseek(descriptor, len(chunks) * CHUNK, os.SEEK_SET)
        size = len(chunks) * CHUNK
        while size < state.size and (chunk := os.read(descriptor, min(CHUNK, state.size - size))):
            chunks.append(put_chunk(chunk))
            size += len(chunk)
    finally:
        os.close(descriptor)
    return msgspec.structs.replace(state, size=size, chunks=tuple(chunks), attributes=attributes)


def replacing(path: str, before: State | None, size: int, new_mode: int = 0o666) -> State:
    """Returns the state of a file that takes this place. It inherits the metadata of the one that is there."""
    if not before:
        return State("file", new_mode & ~UMASK, size=size)
    descriptor = open_exactly(path)
    try:
        return State("file", before.mode, before.owner, size, attributes=attributes_of(descriptor))
    finally:
        os.close(descriptor)


def walk_states(path: str, state: State) -> Iterator[tuple[str, State]]:
    """Yields the path and all below it, each folder before what it holds. No link is followed."""
    waiting = [(path, state)]
    while waiting:
        path, state = waiting.pop()
        yield path, state
        if state.kind == "folder":
            with Folder(path) as folder:
                inside = [(os.path.join(path, name), folder.stat(name)) for name in reversed(folder.names())]
            waiting += [(child, state_of(child, found)) for child, found in inside if found]


def missing_folders(path: str, planned: Container[str] = ()) -> list[FileStep]:
    """Returns the steps that make the folders above a path."""
    steps = []
    parent = os.path.dirname(path)
    while parent not in planned and not os.path.lexists(parent) and parent != os.path.dirname(parent):
        steps.append(FileStep.at(parent, None, State("folder", 0o777 & ~UMASK)))
        parent = os.path.dirname(parent)
    return steps[::-1]


UMASK = os.umask(0o077)
os.umask(UMASK)
