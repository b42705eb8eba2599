"""Finds the changes that a request names, and the steps of them that it is about."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from bus_schema.files import ChangeEntry, ChangeList, ListChanges, UndoSelected
from services.lib.runtime.text import one_line
from services.lib.tools import Failed, Invalid, NotFound
from services.machine.fs.path_rules import PathRules
from services.machine.fs.paths import absolute, entry_path, is_among, is_within
from services.machine.fs.states import FileStep
from services.machine.undo.store import Change, Store

MAX_LISTED = 10_000


def changes_of(store: Store, key: str = "", since: float | None = None, call: str = "") -> Iterator[Change]:
    """`key` is an id, or else a label, which stands for every key that has it. The newest change comes first."""
    if not key or next(store.changes(key=key), None):
        return store.changes(call, key, since)
    return (change for change in store.changes(call, since=since) if change.label == key)


def list_changes(store: Store, request: ListChanges) -> ChangeList:
    entries: dict[str, ChangeEntry] = {}
    for each in changes_of(store, request.key, request.since):
        if each.call not in entries and len(entries) >= request.limit:
            break
        blank = ChangeEntry(each.call, each.key, each.label, each.title, each.time, 0, bool(each.undone))
        entries.setdefault(each.call, blank).paths += each.paths
    return ChangeList(list(entries.values()))


def is_for_the_last(request: UndoSelected) -> bool:
    return not (request.call or request.calls or request.key) and request.since is None


def chosen_calls(store: Store, request: UndoSelected, own_key: str) -> list[str]:
    """Returns them newest first. An agent, whose key is `own_key`, sees only its own."""
    named = [each.strip().removeprefix("job_") for each in (*request.calls, *filter(None, [request.call]))]
    if max(len(named), len(request.keep), len(request.only)) > MAX_LISTED:
        raise Invalid(f"One undo names at most {MAX_LISTED:,} calls or paths. Choose by key or time instead.")
    if named:
        found = {call: _changes_in(store, call, request.key, own_key) for call in named}
        again = request.force or request.commits
        if calls := [call for call in found if again or not all(change.undone for change in found[call])]:
            return sorted(calls, key=lambda call: -found[call][0].seq)
        raise Failed(f"{', '.join(named[:8])} was already undone. There is nothing more to take back.")
    changes = (
        store.changes(key=own_key, since=request.since) if own_key else changes_of(store, request.key, request.since)
    )
    return list(dict.fromkeys(change.call for change in changes if not change.undone and not change.reverts))


def _changes_in(store: Store, call: str, key: str, own_key: str) -> list[Change]:
    if call and (found := list(store.changes(call, own_key) if own_key else changes_of(store, key, call=call))):
        return found
    raise NotFound(
        f"No change is kept for {one_line(call, 60)!r}{' of this key' if own_key else ''}: that call changed "
        "nothing that is covered, ran on another machine, or is too old. Check the id."
    )


@dataclass
class PathChoice:
    """A file is followed through renames, so it may be named as it was or as it is."""

    keep: set[str] = field(default_factory=set)
    only: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, request: UndoSelected, path_rules: PathRules) -> PathChoice:
        start = path_rules.roots[0] if path_rules.roots else os.sep
        keep, only = ({entry_path(absolute(typed, start)) for typed in each} for each in (request.keep, request.only))
        for path in keep:
            if not os.path.lexists(path):  # A typing error must not cost the file that was meant.
                shown = one_line(path, 300)
                raise Invalid(f"There is no {shown} to keep, so nothing was undone. Name it from the first root.")
        return cls(keep, only)

    def select(self, steps: list[FileStep]) -> list[FileStep]:
        """The steps of newer changes must have been passed before. Each list is oldest first."""
        if not (self.keep or self.only):
            return steps
        chosen = [self._of_move(step) if step.source else self._of_entry(step) for step in reversed(steps)]
        return [*each for each in reversed(chosen)]

    def _of_entry(self, step: FileStep) -> list[FileStep]:
        is_folder = all(state.kind == "folder" for state in (step.before, step.after) if state) and not step.tail
        holds_chosen = is_folder and any(is_within(path, step.path) for path in self.only if not step.after)
        is_chosen = not self.only or is_among(step.path, self.only) or holds_chosen
        return [step] if is_chosen and not is_among(step.path, self.keep) else []

    def _of_move(self, step: FileStep) -> list[FileStep]:
        source, path = step.source, step.path
        if is_among(path, self.keep):
            self.keep.add(source)
            return []
        self.keep |= {source + each[len(path) :] for each in self.keep if is_within(each, path)}
        if not self.only or is_among(source, self.only) or is_among(path, self.only):
            ends = {""}
        else:
            ends = {each[len(top) :] for each in self.only for top in (source, path) if is_within(each, top)}
        if self.only:
            self.only |= {top + end for top in (source, path) for end in ends}
        return [FileStep.move(source + end, path + end) for end in sorted(ends)]
