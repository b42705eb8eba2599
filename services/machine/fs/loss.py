"""Describes what a deletion would discard. The policy works that out, and the undo store says whose it is."""

from typing import NamedTuple

type Content = tuple[bytes, ...]
"""These are the names of a file's chunks."""


class Loss(NamedTuple):
    path: str  # What is there now would go.
    kept: frozenset[Content] = frozenset()  # Git keeps these versions of it, so only what was added to one is lost.
    staged: frozenset[Content] = frozenset()  # If there are any, one of these would go from git's index too.
    in_conflict: bool = False
