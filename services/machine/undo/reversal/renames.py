"""Follows a file through the renames that came after a change to it. This module does no I/O."""

from collections.abc import Iterable
from typing import NamedTuple

from services.machine.fs.paths import is_within
from services.machine.fs.states import FileStep


class Rename(NamedTuple):
    source: str
    path: str
    is_in_force: bool  # It is no undo, and was not undone, so it can still be taken back itself.


def follow(path: str, renames: Iterable[Rename]) -> tuple[str, bool]:
    """Returns where the path leads after the renames, and whether one that is in force took it there."""
    by_force = False
    for rename in renames:
        if is_within(path, rename.source):
            path = rename.path + path[len(rename.source) :]
            by_force = by_force or rename.is_in_force
        elif is_within(path, rename.path):  # What has that name from here on is something else.
            break
    return path, by_force


def is_edit(step: FileStep) -> bool:
    """Only an edit can go back under a later rename and leave that rename as it is."""
    return bool(step.tail or (step.before and step.after and step.before.kind == step.after.kind))
