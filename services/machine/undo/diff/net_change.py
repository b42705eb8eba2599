"""Sums up what the chosen calls did to one file, without what others did to it between them and since."""

from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from services.machine.fs.line_diff import without_edits
from services.machine.undo.diff.contents import LINK_MODE, Blob, NotKept, StoreReader, Version
from services.machine.undo.diff.tracing import FileHistory

type Pair = tuple[Blob | None, Blob | None]

CHANGED_SINCE = "was changed again later in the same place, so its patch may no longer apply"
INTERLEAVED = "was changed by others in between, in the same place, so its patch is in parts that may not apply"


class NetChange(NamedTuple):
    pairs: list[Pair]  # There is more than one only where others' work can't be told apart.
    remark: str = ""


class _Conflict(Exception):
    """Others changed the same lines."""


def net_change(history: FileHistory, reader: StoreReader, to_present: bool) -> NetChange:
    """With `to_present`, it ends in the file as it is now, so that it can be applied in reverse. Raises `NotKept`."""

    def blob(version: Version | None) -> Blob | None:
        return version and Blob(version, reader)

    pairs: list[Pair] = []
    for before, after in history.transitions:
        old = blob(before)
        if pairs and is_same(pairs[-1][1], old):
            old = pairs.pop()[0]
        pairs.append((old, blob(after)))
    if to_present:
        with suppress(_Conflict, NotKept):
            present = blob(Version.on_disk(history.new_path))
            return NetChange([(_rewind(present, pairs), present)])
    with suppress(_Conflict):
        last = pairs[-1][1]
        return NetChange([(_rewind(last, pairs), last)], CHANGED_SINCE if to_present else "")
    return NetChange(pairs, INTERLEAVED)


def is_same(one: Blob | None, other: Blob | None) -> bool:
    if not (one and other):
        return one is other
    return one.version.mode == other.version.mode and one.has_content_of(other)


def _rewind(later: Blob | None, pairs: list[Pair]) -> Blob | None:
    for old, new in reversed(pairs):
        if is_same(new, later):
            later = old
        elif not (is_same(old, later) or is_same(old, new)):
            if not (new and later) or LINK_MODE in (blob.version.mode for blob in (old, new, later) if blob):
                raise _Conflict
            later = _take_out(old, new, later)
    return later


def _take_out(old: Blob | None, new: Blob, later: Blob) -> Blob | None:
    """The content and the mode go back each by itself."""
    if later.has_content_of(new):
        content = old
    elif old and (old.has_content_of(new) or old.has_content_of(later)):
        content = later
    else:
        content = later.holding(_merge(_lines(old), _lines(new), _lines(later)))
    if not content:
        return None
    mode = (old if old and old.version.mode != new.version.mode else later).version.state.mode
    return Blob(content.version._replace(state=replace(content.version.state, mode=mode)), content.reader)


def _lines(blob: Blob | None) -> list[bytes]:
    if blob and (blob.whole is None or blob.is_binary):
        raise _Conflict
    return list(blob.lines()) if blob else []


def _merge(old: list[bytes], new: list[bytes], later: list[bytes]) -> bytes:
    merged = without_edits(old, new, later)
    if merged is None and without_edits(new, old, later) is not None:  # It has been taken out already.
        merged = later
    if merged is None or not all(line.endswith(b"\n") for line in merged[:-1]):
        raise _Conflict
    return b"".join(merged)
