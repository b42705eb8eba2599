"""Reads one page of a file. The memory that this takes does not grow with the file."""

import codecs
import io
from typing import BinaryIO

from bus_schema.calls import Image
from bus_schema.files import FileText
from services.lib.tools import Invalid
from services.lib.tools.paging import PAGE_BYTES
from services.machine.fs.errors import size_text
from services.machine.fs.secrets.rules import Mask
from services.machine.fs.text import NOT_UTF8, SNIFF_BYTES, Encoding, has_invalid_bytes, readable, require_text

BLOCK = 256 << 10
MAX_IMAGE = 5 << 20
MAX_WHOLE = 64 << 20
"""No larger file is held in memory to be edited or converted."""
_IMAGES = {b"\x89PNG\r\n\x1a\n": "png", b"\xff\xd8\xff": "jpeg", b"GIF87a": "gif", b"GIF89a": "gif"}


def image_type(head: bytes) -> str:
    if head.startswith(b"GIF") and b"\0" not in head[:SNIFF_BYTES]:  # A text can begin with these letters too.
        return ""
    if head.startswith(b"RIFF") and head[8:12] == b"WEBP":
        return "image/webp"
    return next((f"image/{kind}" for magic, kind in _IMAGES.items() if head.startswith(magic)), "")


def read_whole(file: BinaryIO, shown: str, limit: int = MAX_WHOLE) -> bytes:
    size = file.seek(0, io.SEEK_END)
    if size > limit:
        raise Invalid(f"{shown} has {size_text(size)}, over the {size_text(limit)} that this handles. Use a command.")
    file.seek(0)
    return file.read(size)


def read_page(file: BinaryIO, shown: str, offset: int, limit: int | None, column: int) -> FileText | Image:
    head = file.read(SNIFF_BYTES)
    if media_type := image_type(head):
        return Image(read_whole(file, shown, MAX_IMAGE), media_type)
    require_text(head, shown)
    encoding = Encoding.of(head)
    start = len(encoding.mark)
    if encoding.is_wide:
        file = io.BytesIO(encoding.decode(read_whole(file, shown), shown).encode())
        start = 0
    size = file.seek(0, io.SEEK_END)
    if size == start:
        return FileText(note="The file is empty.")
    start, line = _from_end(file, start, size, -offset) if offset < 0 else _from_start(file, start, max(offset, 1))
    if start >= size:
        file.seek(size - 1)
        last = line - (file.read(1) == b"\n")
        return FileText(note=f"Nothing there: the file ends with line {last}.")
    file.seek(min(start + column, size))
    return _page(file.read(PAGE_BYTES), size - start - column, line, limit, column)


def read_masked_page(mask: Mask, shown: str, offset: int, limit: int | None, column: int) -> FileText:
    if not mask.data:
        return FileText(note="This is a secret of the owner's, so it reads as empty.")
    page = read_page(io.BytesIO(mask.data), shown, offset, limit, column)
    assert isinstance(page, FileText)
    return FileText(page.text, f"Masked copy of a secret: values are placeholders. {page.note}".strip())


def _page(data: bytes, left: int, line: int, limit: int | None, column: int) -> FileText:
    if limit is not None and data.count(b"\n") >= limit:
        data = data[: len(data) - len(data.split(b"\n", limit)[-1])]
    elif len(data) < left:
        data = data[: data.rfind(b"\n") + 1] or data
    text, used = codecs.utf_8_decode(data, "surrogateescape", len(data) >= left or data.endswith(b"\n"))
    notes = [f"This file is {NOT_UTF8}."] if has_invalid_bytes(text) else []
    if used < left and not data.endswith(b"\n"):
        notes.append(f"The line goes on: call again with offset {line} and column {column + used}.")
    elif used < left:
        following = line + text.count("\n")
        notes.append(f"{size_text(left - used)} more: call again with offset {following}.")
    return FileText(readable(text), " ".join(notes))


def _from_start(file: BinaryIO, at: int, wanted: int) -> tuple[int, int]:
    """Returns where a line starts, and its number; or the file's end and how far it got."""
    file.seek(at)
    line = 1
    while line < wanted and (block := file.read(BLOCK)):
        count = block.count(b"\n")
        if line + count >= wanted:
            return at + len(block) - len(block.split(b"\n", wanted - line)[-1]), wanted
        line += count
        at += len(block)
    return at, line


def _from_end(file: BinaryIO, first: int, size: int, wanted: int) -> tuple[int, int]:
    """Returns where the last lines start, and the offset that names the first of them."""
    end = size - 1
    left = wanted
    while end > first:
        at = file.seek(max(end - BLOCK, first))
        block = file.read(end - at)
        count = block.count(b"\n")
        if count >= left:
            return at + len(block.rsplit(b"\n", left)[0]) + 1, -wanted
        end = at
        left -= count
    return first, 1
