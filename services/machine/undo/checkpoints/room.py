"""Shares one root's room in the store, and says which files are copied into it."""

from services.machine.fs.ignores import is_git_object
from services.machine.undo.checkpoints.scope import Rank
from services.machine.undo.history import LARGE_BYTES
from services.machine.undo.store import CheckpointEntry

SHARES: dict[int, float] = {Rank.PROJECT: 0.4, Rank.GIT: 0.1, Rank.IGNORED: 0.2}
"""These are parts of the whole store. The rest is for what commands replace."""
SMALL_BYTES = 256 << 10
"""Source files and loose git objects are seldom larger."""


class Room:
    def __init__(self) -> None:
        self.store_bytes = 0  # This is the root's part of the store's limit.
        self.copied = [0] * len(Rank)  # bytes, by rank
        self.entries = [0] * len(Rank)
        self._source_bytes = 0

    def count(self, entry: CheckpointEntry, sign: int) -> None:
        self.entries[entry.rank] += sign
        if _is_source(entry):
            self._source_bytes += sign * entry.state.size
        if entry.state.chunks:
            self.copied[entry.rank] += sign * entry.state.size

    def limit(self, rank: int) -> int:
        return int(self.store_bytes * SHARES[rank])

    @property
    def holds_sources(self) -> bool:
        return self._source_bytes <= self.limit(Rank.PROJECT)

    def is_overfull(self, rank: int) -> bool:
        return self.copied[rank] > self.limit(rank)

    def fits(self, entry: CheckpointEntry) -> bool:
        """A small file of the project fits even if a larger one must make way."""
        if _is_source(entry) and self.holds_sources:
            return True
        return self.copied[entry.rank] + entry.state.size <= self.limit(entry.rank)


def _is_source(entry: CheckpointEntry) -> bool:
    return entry.rank == Rank.PROJECT and entry.state.size <= SMALL_BYTES


def prefers_link(path: str, entry: CheckpointEntry) -> bool:
    """Only a copy survives a write in place, so a link is the first choice only where a copy is needless or slow."""
    size = entry.state.size
    if entry.rank == Rank.PROJECT or size <= SMALL_BYTES:
        return False
    return size > LARGE_BYTES or is_git_object(path)


def may_link(path: str, entry: CheckpointEntry) -> bool:
    """The sandbox distrusts a git config or hook that has a second name."""
    return entry.rank != Rank.GIT or entry.state.size > SMALL_BYTES or is_git_object(path)
