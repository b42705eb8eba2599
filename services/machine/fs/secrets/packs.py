"""Finds blobs in git's packs, and copies a pack without them. The rest stays in place, so its index still fits."""

import os
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import BinaryIO

from services.machine.fs.platforms import open_reader

MAX_PACK_BYTES = 1 << 30
BLOCK = 1 << 20
_INDEX_MAGIC = b"\xfftOc\0\0\0\2"
_FIRST_ID = 8 + 256 * 4

type Span = tuple[int, int]


def find_in_packs(folder: str, blobs: Collection[str]) -> Iterator[tuple[str, str, Span]]:
    """Yields the name of a pack, a blob that it holds, and where that lies in it."""
    names = []
    with suppress(OSError):
        names = [name for name in os.listdir(folder) if name.endswith(".pack")] if blobs else []
    for name in names:
        path = os.path.join(folder, name)
        with suppress(OSError, struct.error), open_reader(path.removesuffix("pack") + "idx") as file:
            size = os.lstat(path).st_size
            index = file.read(MAX_PACK_BYTES) if size <= MAX_PACK_BYTES else b""
            yield from ((name, blob, span) for blob in blobs if (span := _span(index or b"", blob, size)))


def _span(index: bytes, blob: str, pack_size: int) -> Span | None:
    """Reads version 2 of the index, as gitformat-pack describes it."""
    wanted = bytes.fromhex(blob)
    width = len(wanted)
    if not index.startswith(_INDEX_MAGIC):
        return None
    (count,) = struct.unpack_from(">I", index, _FIRST_ID - 4)
    at = index.find(wanted, _FIRST_ID, _FIRST_ID + count * width)
    if at < 0:
        return None
    offsets = struct.unpack_from(f">{count}I", index, _FIRST_ID + count * (width + 4))
    start = offsets[(at - _FIRST_ID) // width]
    return start, min((each for each in offsets if each > start), default=pack_size - width)


def copy_without(source: BinaryIO, target: BinaryIO, spans: Collection[Span]) -> None:
    """The spans become zeros, and are never written."""
    size = os.fstat(source.fileno()).st_size
    at = 0
    for start, end in [*sorted(spans), (size, size)]:
        source.seek(at)
        target.seek(at)
        while at < start and (block := source.read(min(start - at, BLOCK))):
            at += target.write(block)
        at = max(at, end)
