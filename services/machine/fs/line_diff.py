"""Finds the lines in which two texts differ, in time that follows their size. This module does no I/O.

Lines that occur once on each side split the texts, as in patience diff. Myers's algorithm compares what lies between.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

MAX_DEPTH = 3
STEPS_PER_LINE = 40
"""A part that takes more steps than this to compare counts as replaced whole, which is longer but still right."""

type Lines = Sequence[Hashable]


class Edit(NamedTuple):
    """The lines `old[old_start:old_end]` became `new[new_start:new_end]`."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def edits(old: Lines, new: Lines) -> list[Edit]:
    """They are in order, and at least one unchanged line lies between two."""
    return list(_compare(old, new, Edit(0, len(old), 0, len(new)), MAX_DEPTH))


def _compare(old: Lines, new: Lines, part: Edit, depth: int) -> Iterator[Edit]:
    old_start, old_end, new_start, new_end = part = _without_same_ends(old, new, part)
    old_part, new_part = old[old_start:old_end], new[new_start:new_end]
    if set(old_part).isdisjoint(new_part):
        if old_part or new_part:
            yield part
        return
    anchors = _unique_matches(old_part, new_part) if depth else []
    old_at, new_at = old_start, new_start
    for old_index, new_index in [*(anchors or _shortest_matches(old_part, new_part)), (len(old_part), len(new_part))]:
        gap = Edit(old_at, old_start + old_index, new_at, new_start + new_index)
        if gap.old_end > old_at or gap.new_end > new_at:
            yield from _compare(old, new, gap, depth - 1) if anchors else [gap]
        old_at, new_at = gap.old_end + 1, gap.new_end + 1


def _without_same_ends(old: Lines, new: Lines, part: Edit) -> Edit:
    old_start, old_end, new_start, new_end = part
    while old_start < old_end and new_start < new_end and old[old_start] == new[new_start]:
        old_start += 1
        new_start += 1
    while old_start < old_end and new_start < new_end and old[old_end - 1] == new[new_end - 1]:
        old_end -= 1
        new_end -= 1
    return Edit(old_start, old_end, new_start, new_end)


def _unique_matches(old: Lines, new: Lines) -> list[tuple[int, int]]:
    """Returns the positions of the most lines that occur once on each side, and in the same order."""
    old_counts, new_counts = Counter(old), Counter(new)
    in_new = {line: index for index, line in enumerate(new) if new_counts[line] == 1 == old_counts.get(line)}
    pairs = [(index, in_new[line]) for index, line in enumerate(old) if line in in_new]
    ends: list[int] = []  # For each length, this has the lowest position in `new` at which a rising run ends.
    lengths = []
    for _, position in pairs:
        length = bisect_left(ends, position)
        ends[length : length + 1] = [position]
        lengths.append(length)
    longest: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - len(longest) - 1:
            longest.append(pair)
    return longest[::-1]


def _shortest_matches(old: Lines, new: Lines) -> list[tuple[int, int]]:
    """Returns the positions of the lines that a shortest edit keeps, or none if that takes too long to find."""
    steps_left = STEPS_PER_LINE * (len(old) + len(new))
    # After so many edits, each round has how far into `old` each of its diagonals reaches.
    rounds = [[0]]
    while steps_left > 0:
        earlier = rounds[-1]
        distance = len(rounds) - 1
        reached: list[int] = []
        rounds.append(reached)
        for index in range(distance + 1):
            diagonal = 2 * index - distance
            start = at = _step_from(earlier, index)[1]
            while at < len(old) and at - diagonal < len(new) and old[at] == new[at - diagonal]:
                at += 1
            reached.append(at)
            steps_left -= 1 + at - start
            if at >= len(old) and at - diagonal >= len(new):
                return _trace_back(rounds, index)
    return []


def _step_from(earlier: list[int], index: int) -> tuple[int, int]:
    """Chooses between adding a line and removing one. Returns the earlier round's index, and the position in `old`."""
    if index == 0 or (index < len(earlier) and earlier[index - 1] < earlier[index]):
        return index, earlier[index]
    return index - 1, earlier[index - 1] + 1


def _trace_back(rounds: list[list[int]], index: int) -> list[tuple[int, int]]:
    matches: list[tuple[int, int]] = []
    for distance in reversed(range(len(rounds) - 1)):
        diagonal = 2 * index - distance
        end = rounds[distance + 1][index]
        index, start = _step_from(rounds[distance], index)
        matches += [(at, at - diagonal) for at in reversed(range(start, end))]
    return matches[::-1]


def marked_lines[T](old: Sequence[T], new: Sequence[T], found: list[Edit]) -> Iterator[tuple[str, Sequence[T]]]:
    """Yields both texts in runs of lines, each marked " ", "-" or "+"."""
    at = 0
    for edit in found:
        yield " ", old[at : edit.old_start]
        yield "-", old[edit.old_start : edit.old_end]
        yield "+", new[edit.new_start : edit.new_end]
        at = edit.old_end
    yield " ", old[at:]


def without_edits[T: Hashable](old: Sequence[T], new: Sequence[T], later: Sequence[T]) -> list[T] | None:
    """Takes what turned `old` into `new` out of `later`. Returns None if `later` changed those lines again."""
    others = edits(new, later)
    result: list[T] = []
    done = shift = passed = 0
    for edit in edits(old, new):
        while passed < len(others) and _comes_before(others[passed], edit):
            shift = others[passed].new_end - others[passed].old_end
            passed += 1
        if passed < len(others) and not _comes_after(others[passed], edit):
            if _takes_back(others[passed], later, edit, old):
                continue
            return None
        result += later[done : edit.new_start + shift]
        result += old[edit.old_start : edit.old_end]
        done = edit.new_end + shift
    return [*result, *later[done:]]


def _takes_back(other: Edit, later: Lines, edit: Edit, old: Lines) -> bool:
    same_place = (other.old_start, other.old_end) == (edit.new_start, edit.new_end)
    return same_place and later[other.new_start : other.new_end] == old[edit.old_start : edit.old_end]


def _comes_before(other: Edit, edit: Edit) -> bool:
    """Lines that were added just where others were removed have no clear order, so they come neither way."""
    return other.old_end <= edit.new_start and other.old_start < edit.new_end


def _comes_after(other: Edit, edit: Edit) -> bool:
    return other.old_start >= edit.new_end and other.old_end > edit.new_start
