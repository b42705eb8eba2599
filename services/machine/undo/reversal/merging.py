"""Takes one change out of a text that was changed again later. This module does no I/O."""

from services.machine.fs.line_diff import without_edits
from services.machine.fs.text import SNIFF_BYTES, Encoding, is_binary

MAX_MERGED_BYTES = 16 << 20


def without_change(before: bytes, after: bytes, now: bytes) -> bytes | None:
    """Returns `now` less what turned `before` into `after`, or None if later work touched those very lines."""
    versions = (before, after, now)
    if any(is_binary(data[:SNIFF_BYTES]) for data in versions):
        return None
    encodings = {Encoding.of(data) for data in versions}
    if len(encodings) > 1 and any(each.is_wide for each in encodings):
        return None
    merged = without_edits(*map(_lines, versions))
    return b"".join(merged) if merged is not None and _are_whole(merged) else None


def _lines(data: bytes) -> list[bytes]:
    encoding = Encoding.of(data)
    if not encoding.is_wide:
        return data.splitlines(keepends=True)
    newline = encoding.encode("\n").removeprefix(encoding.mark)
    lines = []
    start = 0
    at = data.find(newline)
    while at >= 0:
        if at % len(newline) == 0:
            lines.append(data[start : at + len(newline)])
            start = at + len(newline)
        at = data.find(newline, at + 1)
    return [*lines, data[start:]] if start < len(data) else lines


def _are_whole(lines: list[bytes]) -> bool:
    """A last line that has no end would run into one that came to follow it."""
    return all(line.rstrip(b"\0").endswith((b"\n", b"\r")) for line in lines[:-1])
