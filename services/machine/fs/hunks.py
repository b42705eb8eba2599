"""Writes the hunks of a unified diff, from runs of lines that need not all be in memory."""

import shutil
from collections.abc import Iterable, Sequence
from typing import IO

CONTEXT_LINES = 3
NO_NEWLINE = b"\n\\ No newline at end of file\n"

type Runs = Iterable[tuple[str, Sequence[bytes]]]
"""Each run of lines is marked " ", "-" or "+"."""


class _Hunk:
    """Its header counts its lines, so they wait in `body` until it ends."""

    def __init__(self, body: IO[bytes], old_before: int, new_before: int) -> None:
        body.seek(0)
        body.truncate()
        self._body = body
        self._old_before, self._new_before = old_before, new_before
        self._old_count = self._new_count = 0

    def add(self, mark: str, lines: Sequence[bytes]) -> None:
        if lines:
            sign = mark.encode()
            self._body.write(sign + sign.join(lines) + (b"" if lines[-1].endswith(b"\n") else NO_NEWLINE))
        self._old_count += 0 if mark == "+" else len(lines)
        self._new_count += 0 if mark == "-" else len(lines)

    def write(self, out: IO[bytes]) -> None:
        old_start = self._old_before + bool(self._old_count)
        new_start = self._new_before + bool(self._new_count)
        out.write(b"@@ -%d,%d +%d,%d @@\n" % (old_start, self._old_count, new_start, self._new_count))
        self._body.seek(0)
        shutil.copyfileobj(self._body, out)


def write_hunks(runs: Runs, out: IO[bytes], scratch: IO[bytes], skipped: int = 0) -> tuple[int, int]:
    """Returns how many lines are added and removed. `skipped` unchanged lines come before the first run."""
    hunk = None
    same: list[bytes] = []  # These are the latest unchanged lines, which no hunk has yet.
    passed = {" ": skipped, "-": 0, "+": 0}
    for mark, lines in runs:
        if mark == " ":
            same += lines
            if hunk and len(same) > 2 * CONTEXT_LINES:
                hunk.add(" ", same[:CONTEXT_LINES])
                hunk.write(out)
                hunk = None
            same = same if hunk else same[-CONTEXT_LINES:]
        elif lines:
            shared = passed[" "] - len(same)
            hunk = hunk or _Hunk(scratch, shared + passed["-"], shared + passed["+"])
            hunk.add(" ", same)
            hunk.add(mark, lines)
            same = []
        passed[mark] += len(lines)
    if hunk:
        hunk.add(" ", same[:CONTEXT_LINES])
        hunk.write(out)
    return passed["+"], passed["-"]
