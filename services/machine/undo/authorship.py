"""Tells from the history whether what a deletion would discard is one key's own work, and nobody else's."""

import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Literal, NamedTuple

from services.machine.fs.loss import Loss
from services.machine.fs.paths import ancestors, is_within
from services.machine.fs.states import FileStep, State, chunk_name, is_same, state_at, with_content
from services.machine.undo.store import Store

MAX_CHANGES = 5000
MAX_STEPS = 200_000
MAX_VERSIONS = 200
MAX_HASHED = 64 << 20
_GIT = f"{os.sep}.git{os.sep}"
_CHECKING_OUT = tuple(_GIT + os.path.normpath(name) for name in ("index", "refs/stash"))

type Author = Literal["key", "key's git", "other"]


class Edit(NamedTuple):
    before: State | None
    after: State | None
    by: Author


def is_own_work(store: Store, key: str, losses: list[Loss]) -> bool:
    edits = _edits_of(store, key, {loss.path for loss in losses})
    return all(_is_own(loss, _present(loss.path), edits[loss.path][::-1]) for loss in losses)


def _is_own(loss: Loss, now: State | None, edits: list[Edit]) -> bool:
    """A version is the key's if the key made it, out of nothing or out of a version that holds nobody else's work.

    The first appearance of a version counts, so one of the owner's stays theirs when a key puts it back.
    """
    known: list[tuple[State, bool]] = []

    def verdict(state: State | None) -> bool | None:
        if not state or state.chunks in loss.kept:
            return True
        return next((own for each, own in known if _is_alike(each, state)), None)

    for before, after, by in edits:
        if before and verdict(before) is None:
            known.append((before, False))
        if after and verdict(after) is None:
            is_keys = by == "key" or (by == "key's git" and loss.in_conflict)
            known.append((after, is_keys and bool(verdict(before))))
    is_staged_own = not loss.staged or any(own and each.chunks in loss.staged for each, own in known)
    return bool(verdict(now)) and is_staged_own


def _is_alike(a: State, b: State) -> bool:
    return a.kind == b.kind == "folder" or is_same(a, b)


def _present(path: str) -> State | None:
    state = state_at(path)
    return with_content(path, state, chunk_name) if state and state.size <= MAX_HASHED else state


def _edits_of(store: Store, key: str, paths: set[str]) -> defaultdict[str, list[Edit]]:
    """Returns each path's edits, newest first. A file that was renamed is followed to its earlier name."""
    edits: defaultdict[str, list[Edit]] = defaultdict(list)
    names = {path: [path] for path in paths}
    folders = {folder for path in paths for folder in ancestors(os.path.dirname(path))}
    for step, by in islice(_steps(store, key), MAX_STEPS) if paths else ():
        if step.source:
            if step.path in names or step.path in folders:
                for name in [name for name in names if is_within(name, step.path)]:
                    earlier = step.source + name[len(step.path) :]
                    names.setdefault(earlier, []).extend(names.pop(name))
                    folders.update(ancestors(os.path.dirname(earlier)))
        elif not step.tail:
            for path in names.get(step.path, ()):
                if len(edits[path]) < MAX_VERSIONS:
                    edits[path].append(Edit(step.before, step.after, by))
    return edits


def _steps(store: Store, key: str) -> Iterator[tuple[FileStep, Author]]:
    for _, of_call in groupby(islice(store.changes(), MAX_CHANGES), lambda change: change.call):
        changes = [(change, store.steps(change)) for change in of_call]
        replaced = [step for _, steps in changes for step in steps if step.before]
        # What git checks out may be anybody's, and a new file may be a removed one in another form, as after gzip.
        checks_out = any(step.path.endswith(_CHECKING_OUT) for step in replaced)
        removes = any(not step.after and _GIT not in step.path for step in replaced)
        for change, steps in changes:
            for step in reversed(steps):
                if change.key != key or change.unsure or change.reverts:
                    yield step, "other"
                elif checks_out:
                    yield step, "key's git"
                else:
                    yield step, "other" if removes and not step.before else "key"
