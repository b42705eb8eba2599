"""Writes one file's change in git's patch format, however large the file is."""

import base64
import re
import string
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from services.machine.fs.hunks import Runs, write_hunks
from services.machine.fs.line_diff import Edit, edits, marked_lines
from services.machine.fs.text import Encoding, text_of
from services.machine.undo.diff.contents import LINK_MODE, MAX_WHOLE, Blob

WINDOW_LINES = 100_000
BINARY_LINE = 52
_LENGTH_LETTERS = f" {string.ascii_uppercase}{string.ascii_lowercase}".encode()
_NO_ID = "0" * 40
_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')


class Section(NamedTuple):
    """The names are relative, with slashes. A side is None where there is no file."""

    old_name: bytes
    new_name: bytes
    old: Blob | None
    new: Blob | None

    @property
    def has_new_content(self) -> bool:
        return not (self.old and self.new and self.old.has_content_of(self.new))

    @property
    def mode_change(self) -> str:
        if not (self.old and self.new) or self.old.version.mode == self.new.version.mode:
            return ""
        return "executable" if self.new.version.mode & 0o100 else "not executable"

    @property
    def is_binary(self) -> bool:
        return self.has_new_content and any(blob.is_binary for blob in (self.old, self.new) if blob)


def split_by_kind(section: Section) -> list[Section]:
    """Where a file became a link or the reverse, git wants a deletion and a creation."""
    old_name, new_name, old, new = section
    if old and new and (old.version.mode == LINK_MODE) == (new.version.mode == LINK_MODE):
        return [section]
    deletion = [Section(old_name, old_name, old, None)] if old else []
    return deletion + ([Section(new_name, new_name, None, new)] if new else [])


def as_readable(section: Section) -> Section:
    """UTF-16 is binary to git, but text to a person."""
    blobs = [blob for blob in (section.old, section.new) if blob and blob.version.size]
    if not section.is_binary or any(blob.whole is None for blob in blobs):
        return section
    texts = [text_of(blob.whole or b"") if blob else "" for blob in (section.old, section.new)]
    encodings = {Encoding.of(blob.whole or b"") for blob in blobs}
    if None in texts or len(encodings) > 1 or not encodings.pop().is_wide:
        return section
    old, new = (blob and blob.holding(str(text).encode()) for blob, text in zip(section[2:], texts, strict=True))
    return section._replace(old=old, new=new)


def count_lines(section: Section) -> tuple[int, int]:
    """Returns how many are added, and how many removed."""
    counts = {" ": 0, "+": 0, "-": 0}
    if section.has_new_content and not section.is_binary:
        for mark, lines in _compare(section.old, section.new):
            counts[mark] += len(lines)
    return counts["+"], counts["-"]


def write_section(section: Section, out: IO[bytes], scratch: IO[bytes], exact: bool) -> None:
    """Only an `exact` one has a binary file's data."""
    old_name, new_name, old, new = section
    out.writelines(line + b"\n" for line in _header(section))
    if not section.has_new_content or not any(blob and blob.version.size for blob in (old, new)):
        return
    old_label = _quoted(b"a/" + old_name) if old else b"/dev/null"
    new_label = _quoted(b"b/" + new_name) if new else b"/dev/null"
    if not section.is_binary:
        for sign, label in ((b"---", old_label), (b"+++", new_label)):
            out.write(b"%s %s%s\n" % (sign, label, b"\t" if b" " in label else b""))
        write_hunks(_compare(old, new), out, scratch)
    elif exact:
        out.write(b"GIT binary patch\n")
        _write_literal(new, out)
        _write_literal(old, out)
    else:
        out.write(b"Binary files %s and %s differ\n" % (old_label, new_label))


def _header(section: Section) -> Iterator[bytes]:
    old_name, new_name, old, new = section
    old_mode, new_mode = (blob.version.mode if blob else 0 for blob in (old, new))
    yield b"diff --git %s %s" % (_quoted(b"a/" + old_name), _quoted(b"b/" + new_name))
    if not old:
        yield b"new file mode %o" % new_mode
    elif not new:
        yield b"deleted file mode %o" % old_mode
    elif old_mode != new_mode:
        yield b"old mode %o" % old_mode
        yield b"new mode %o" % new_mode
    if old_name != new_name:
        yield b"rename from " + _quoted(old_name)
        yield b"rename to " + _quoted(new_name)
    if section.has_new_content:
        ids = "..".join(blob.id if blob else _NO_ID for blob in (old, new))
        yield f"index {ids} {old_mode:o}".encode() if old_mode == new_mode else f"index {ids}".encode()


def _quoted(name: bytes) -> bytes:
    """Letters beyond ASCII stay as they are, unless the name has something that must be spelled out."""
    text = name.decode(errors="surrogateescape")
    if text.isprintable() and not text.endswith(" ") and '"' not in text and "\\" not in text:
        return name
    return b'"%s"' % _NEEDS_ESCAPE.sub(lambda found: b"\\%03o" % found[0][0], name)


def _write_literal(blob: Blob | None, out: IO[bytes]) -> None:
    out.write(b"literal %d\n" % (blob.version.size if blob else 0))
    compressor = zlib.compressobj(1)
    waiting = b""
    for chunk in blob.chunks() if blob else ():
        waiting += compressor.compress(chunk)
        end = len(waiting) - len(waiting) % BINARY_LINE
        out.write(_binary_lines(waiting[:end]))
        waiting = waiting[end:]
    out.write(_binary_lines(waiting + compressor.flush()) + b"\n")


def _binary_lines(data: bytes) -> bytes:
    parts = (data[at : at + BINARY_LINE] for at in range(0, len(data), BINARY_LINE))
    return b"".join(b"%c%s\n" % (_LENGTH_LETTERS[len(part)], base64.b85encode(part, pad=True)) for part in parts)


class _Window:
    """The next lines of one side."""

    def __init__(self, blob: Blob | None) -> None:
        self._source = blob.lines() if blob else iter(())
        self.lines: list[bytes] = []
        self.bytes_left = blob.version.size if blob else 0
        self.has_end = False

    def fill(self) -> None:
        size = sum(map(len, self.lines))
        while size <= MAX_WHOLE and len(self.lines) < WINDOW_LINES and not self.has_end:
            line = next(self._source, b"")
            self.lines += [line] if line else []
            self.has_end = not line
            size += len(line)

    def take(self, count: int) -> list[bytes]:
        taken, self.lines = self.lines[:count], self.lines[count:]
        self.bytes_left -= sum(map(len, taken))
        return taken


def _compare(old_blob: Blob | None, new_blob: Blob | None) -> Runs:
    """Compares a window of each side at a time."""
    old, new = _Window(old_blob), _Window(new_blob)
    while not (old.has_end and new.has_end):
        old.fill()
        new.fill()
        found = edits(old.lines, new.lines)
        ends = len(old.lines), len(new.lines)
        if found and (found[-1].old_end, found[-1].new_end) == ends and not (old.has_end and new.has_end):
            *found, last = found
            ends = _unfinished_edit(last, old, new)
            found.append(Edit(last.old_start, ends[0], last.new_start, ends[1]))
        yield from marked_lines(old.take(ends[0]), new.take(ends[1]), found)


def _unfinished_edit(edit: Edit, old: _Window, new: _Window) -> tuple[int, int]:
    """Its lines may match some beyond the windows, so they wait, as long as half a window is done each time."""
    if 2 * edit.old_start > edit.old_end or 2 * edit.new_start > edit.new_end:
        return edit.old_start, edit.new_start
    if new.has_end or (not old.has_end and old.bytes_left > new.bytes_left):
        return edit.old_end, edit.new_start
    return edit.old_start, edit.new_end
