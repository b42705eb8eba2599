"""Takes one change out of a text that was changed again later. This module does no I/O."""

from collections.abc import Callable, Sequence

from merge3 import Merge3

from services.machine.fs.line_diff import edits, without_edits
from services.machine.fs.text import SNIFF_BYTES, Encoding, is_binary

MAX_MERGED_BYTES = 16 << 20


class _Matcher:
    """It stands in for difflib's, whose time grows with the square of a file's length."""

    def __init__(
        self,
        isjunk: Callable[[bytes], bool] | None = None,
        a: Sequence[bytes] = (),
        b: Sequence[bytes] = (),
        autojunk: bool = True,
    ) -> None:
        self._old, self._new = a, b

    def get_matching_blocks(self) -> list[tuple[int, int, int]]:
        blocks = []
        old_at = new_at = 0
        for edit in edits(self._old, self._new):
            blocks.append((old_at, new_at, edit.old_start - old_at))
            old_at, new_at = edit.old_end, edit.new_end
        blocks.append((old_at, new_at, len(self._old) - old_at))
        return [*(block for block in blocks if block[2]), (len(self._old), len(self._new), 0)]


def without_change(before: bytes, after: bytes, now: bytes) -> bytes | None:
    """Returns `now` less what turned `before` into `after`, or None if later work touched those very lines."""
    versions = (before, after, now)
    if any(is_binary(data[:SNIFF_BYTES]) for data in versions):
        return None
    encodings = {Encoding.of(data) for data in versions}
    if len(encodings) > 1 and any(each.is_wide for each in encodings):
        return None
    old, new, later = map(_lines, versions)
    merged: list[bytes] = []
    for group in Merge3(new, later, old, sequence_matcher=_Matcher).merge_groups():
        # Changes to neighbouring lines are a conflict to merge3, though neither touches the other's.
        lines = without_edits(group[3], group[1], group[2]) if group[0] == "conflict" else group[1]
        if lines is None:
            return None
        merged += lines
    return b"".join(merged) if _are_whole(merged) else None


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
