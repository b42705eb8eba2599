"""Turns the entries that differ between two looks at a root into steps, and knows a rename by its file's identity."""

import os
from bisect import bisect_left
from collections.abc import Mapping

from services.machine.fs.ignores import is_in_git
from services.machine.fs.paths import ancestors, is_among
from services.machine.fs.states import FileStep, State, is_same
from services.machine.undo.checkpoints.scope import Rank
from services.machine.undo.store import CheckpointEntry

type Entries = Mapping[str, CheckpointEntry | None]


def steps_between(before: Entries, after: Entries) -> list[FileStep]:
    """Both have the same paths. The steps make room for the renames, then do those, and then do the rest."""
    plan = _Plan(before, after)
    for source, path in _renames(before, after):
        plan.move(source, path)
    return plan.preparations + plan.moves + plan.rest()


def _renames(before: Entries, after: Entries) -> list[tuple[str, str]]:
    """Returns each old and new path, with folders before what they hold."""
    left = {was.identity: path for path, was in before.items() if was and _has_left(was, after[path])}
    found = []
    for path, now in after.items() if left else ():
        if now and (source := left.get(now.identity)) and source != path and (was := before[source]):
            in_git = is_in_git(os.path.dirname(source)) or is_in_git(os.path.dirname(path))
            if was.state.kind == now.state.kind and not in_git:
                found.append((source, path))
    return sorted(found, key=lambda pair: pair[1])


def _has_left(was: CheckpointEntry, now: CheckpointEntry | None) -> bool:
    """An editor that renames a file to make its backup has edited it. Only a file with no copy needs the rename."""
    if not was.identity or not now:
        return bool(was.identity)
    return now.identity != was.identity and was.state.kind == "file" and was.state.chunks is None


class _Plan:
    """A rename that depends on another is passed over. Its ends become plain steps, which give the same result."""

    def __init__(self, before: Entries, after: Entries) -> None:
        self.preparations: list[FileStep] = []
        self.moves: list[FileStep] = []
        self._now = dict(before)
        self._after = after
        self._paths = sorted(before)
        self._ends: set[str] = set()
        self._above_ends: set[str] = set()

    def move(self, source: str, path: str) -> None:
        if any(end in self._above_ends or is_among(end, self._ends) for end in (source, path)):
            return
        above = [each for each in ancestors(os.path.dirname(path)) if each in self._now]
        if source in above or path in ancestors(source) or self._kind(path) == "folder":
            return
        if any(self._kind(each) not in ("", "folder") for each in above):
            return
        for folder in reversed(above):
            if not self._now[folder]:
                self._prepare(folder, self._after[folder])
        self._prepare(path, None)
        self.moves.append(FileStep.move(source, path))
        for each in (source, *self._below(source)):
            self._now[path + each[len(source) :]] = self._now[each]
            self._now[each] = None
        self._ends |= {source, path}
        self._above_ends.update(ancestors(source), ancestors(path))

    def rest(self) -> list[FileStep]:
        """What was left out is not known well enough to be put back, and nobody made what has come into view in it."""
        unknown = {path for path, was in self._now.items() if was and was.rank == Rank.LEFT_OUT}
        steps = []
        for path in sorted(self._now):
            was, now = self._now[path], self._after.get(path)
            if was and was.rank == Rank.LEFT_OUT:
                if not now or now.identity == was.identity:
                    continue
                was = None
                unknown.discard(path)
            if not was and now and (now.rank == Rank.LEFT_OUT or is_among(path, unknown)):
                continue
            if not is_same(_state(was), _state(now)):
                steps.append(FileStep.at(path, _state(was), _state(now)))
        return [step for step in reversed(steps) if not step.after] + [step for step in steps if step.after]

    def _prepare(self, path: str, wanted: CheckpointEntry | None) -> None:
        was = self._now[path]
        if wanted or (was and was.rank != Rank.LEFT_OUT):
            self.preparations.append(FileStep.at(path, _state(was), _state(wanted)))
        self._now[path] = wanted

    def _kind(self, path: str) -> str:
        return entry.state.kind if (entry := self._now[path]) else ""

    def _below(self, folder: str) -> list[str]:
        start, end = folder + os.sep, folder + chr(ord(os.sep) + 1)
        return self._paths[bisect_left(self._paths, start) : bisect_left(self._paths, end)]


def _state(entry: CheckpointEntry | None) -> State | None:
    return entry.state if entry else None
