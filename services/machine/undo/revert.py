"""Takes changes back. An undo is a change like any other, so it can be taken back too."""

import os
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import groupby, islice

from msgspec.structs import replace

from bus_schema.files import ChangeEntry, ChangeList, ListChanges, Undo, Undone
from services.lib.runtime.text import one_line
from services.lib.tools import Failed, Invalid, NotFound, Refused
from services.machine.fs import states
from services.machine.fs.path_rules import PathRules
from services.machine.fs.paths import absolute, entry_path, is_among
from services.machine.fs.platforms import open_exactly
from services.machine.fs.states import State, Step, Tail, is_same, missing_folders, paths_of, state_at
from services.machine.undo.file_changes import MAX_ENTRIES, Changer
from services.machine.undo.store import Change, Store

MAX_NAMED = 8


class Reversal:
    """Plans the steps that take others back, against what is on the disk now."""

    def __init__(self, steps: list[Step], path_rules: PathRules | None, yield_to_small: Callable[[], None]) -> None:
        """`path_rules` is None for the owner."""
        self.steps: list[Step] = []
        self.changed_since: list[str] = []
        self.discarded: list[str] = []  # These files would lose their present content.
        self.left: dict[str, list[str]] = {}  # These paths can't be put back, for the reason that is their key.
        self._path_rules = path_rules
        self._yield_to_small = yield_to_small
        self._planned: dict[str, State | None] = {}
        for has_states, run in groupby(reversed(steps), lambda step: not (step.source or step.tail)):
            if has_states:
                self._put_back(run)
                continue
            for step in run:
                if step.tail:
                    self._reverse_tail(step, step.tail)
                else:
                    self._move_back(step)

    def _now(self, path: str) -> State | None:
        return self._planned[path] if path in self._planned else state_at(path)

    def _add(self, path: str, now: State | None, wanted: State | None) -> None:
        self._yield_to_small()
        for step in missing_folders(path, self._planned) if wanted else ():
            self._add(step.path, None, step.after)
        self.steps.append(Step.at(path, now, wanted))
        self._planned[path] = wanted

    def _reverse_tail(self, step: Step, tail: Tail) -> None:
        if self._path_rules:
            self._path_rules.check(step.path, write=True)
        end = None
        now = self._now(step.path)
        if now and now.kind == "file" and now.size >= tail.start:
            with open(open_exactly(step.path), "rb") as file:
                file.seek(tail.start)
                end = file.read(len(tail.data) + 1)
        if end not in (b"", tail.data):
            raise Failed(f"The append can't be taken back: the end of {step.path} changed since. Undo that first.")
        if bool(end) != tail.cut:
            self.steps.append(replace(step, tail=replace(tail, cut=not tail.cut)))

    def _move_back(self, step: Step) -> None:
        moved, there = self._now(step.path), self._now(step.source)
        if there and moved and step.source not in self._planned and os.path.samefile(step.path, step.source):
            there = None  # Only its letter case changed.
        if there and not moved:
            return
        if there:
            raise Failed(f"The move can't be taken back: {step.source} is in use again. Move that away first.")
        if not moved:
            raise Failed(f"The move can't be taken back: {step.path} is gone. Undo what removed it first.")
        if self._path_rules:
            for path, state in islice(states.walk_states(step.path, moved), MAX_ENTRIES):
                self._yield_to_small()
                for end in (path, step.source + path[len(step.path) :]):
                    self._path_rules.check(end, write=True, folder=state.kind == "folder")
        for each in missing_folders(step.source, self._planned):
            self._add(each.path, None, each.after)
        self.steps.append(Step.move(step.path, step.source))
        self._planned |= {step.path: None, step.source: moved}

    def _put_back(self, newest_first: Iterable[Step]) -> None:
        history: dict[str, list[Step]] = {}
        for step in newest_first:
            history.setdefault(step.path, []).append(step)
        differences = [found for path in sorted(history) if (found := self._difference(path, history[path]))]
        for path, now, _ in differences:
            if now and now.kind == "folder" and not now.mode & 0o200:  # Nothing in it can change until it is writable.
                self._add(path, now, State("folder", now.mode | 0o700, now.owner))
        for path, now, wanted in reversed(differences):
            now = self._planned.get(path, now)
            if now and (not wanted or (now.kind == "folder") != (wanted.kind == "folder")):
                if now.kind == "folder" and any(self._now(os.path.join(path, name)) for name in os.listdir(path)):
                    self.left.setdefault("holds other files", []).append(path)
                else:
                    self._add(path, now, None)
        read_only = []
        for path, now, wanted in differences:
            now = self._planned.get(path, now)
            if not wanted or (now and now.kind == "folder" and wanted.kind != "folder"):
                continue
            if wanted.kind == "folder" and wanted.mode & 0o700 != 0o700:  # It must be filled first.
                read_only.append((path, wanted))
                wanted = State("folder", wanted.mode | 0o700, wanted.owner)
            self._add(path, now, wanted)
        for path, wanted in reversed(read_only):
            self._add(path, self._planned[path], wanted)

    def _difference(self, path: str, steps: list[Step]) -> tuple[str, State | None, State | None] | None:
        self._yield_to_small()
        wanted = steps[-1].before
        now = self._now(path)
        is_folder = all(state.kind == "folder" for state in (wanted, now) if state)
        if self._path_rules and self._path_rules.refusal(path, write=True, folder=is_folder):
            self.left.setdefault("is out of this key's reach", []).append(path)
            return None
        seen = now
        if now and now.size in [state.size for state in (wanted, steps[0].after) if state and state.chunks]:
            with suppress(PermissionError):
                seen = now if path in self._planned else states.with_content(path, now, states.chunk_name)
        elif now and now.kind == "file" and not now.size:
            seen = State("file", now.mode, chunks=(), modified=now.modified)
        if is_same(seen, wanted):
            return None
        if wanted and not wanted.is_restorable:
            self.left.setdefault("was not kept", []).append(path)
            return None
        expected = [seen, *(step.before for step in steps)]
        gaps = any(not is_same(state, step.after) for state, step in zip(expected, steps, strict=False))
        if gaps and not (is_folder and now and not wanted):
            self.changed_since.append(path)
        if seen and seen.size and not (wanted and wanted.chunks == seen.chunks):
            self.discarded.append(path)
        return path, now, wanted


def undo(changer: Changer, request: Undo) -> Undone:
    calls = _chosen(changer.history.store, request, _own_key(changer))
    kept = {_to_keep(changer.path_rules, typed) for typed in request.keep}
    lines, problems, undone, paths = [], [], [], []
    for call in calls:
        try:
            line, left, put_back = _undo_call(changer, call, request.force, kept)
        except Failed as error:
            if len(calls) == 1:
                raise
            problems.append(f"{call}: {error}")
        else:
            lines.append(line)
            undone.append(call)
            problems += left
            paths += put_back
    if not undone:
        raise Failed("\n".join(problems[:100]))
    if len(lines) > 100:
        lines[100:] = [f"… and {len(lines) - 100} more."]
    lines.append(f"To redo, undo {changer.call.id}.")
    return Undone("\n".join(lines), undone, list(dict.fromkeys(paths))[:100], problems[:100])


def _own_key(changer: Changer) -> str:
    """An agent sees only its own key's changes. The owner sees all."""
    return "" if changer.call.caller.is_owner else changer.call.caller.key


def _to_keep(path_rules: PathRules, typed: str) -> str:
    """A typing error must not cost the file that was meant."""
    path = entry_path(absolute(typed, path_rules.roots[0] if path_rules.roots else os.sep))
    if not os.path.lexists(path):
        raise Invalid(f"There is no {one_line(path, 300)} to keep, so nothing was undone. Name it from the first root.")
    return path


def _chosen(store: Store, request: Undo, own_key: str) -> list[str]:
    if request.call:
        call = request.call.strip().removeprefix("job_")
        found = list(store.changes(call, own_key or request.key)) if call else []
        if not found:
            raise NotFound(
                f"No change is kept for {one_line(call, 60)!r}{' of this key' if own_key else ''}: that call changed "
                "nothing that is covered, ran on another machine, or is too old. Check the id."
            )
        if all(change.undone for change in found) and not request.force:
            raise Failed(f"{call} was already undone. There is nothing more to take back.")
        return [call]
    changes = store.changes(key=own_key or request.key, since=request.since)
    calls = (change.call for change in changes if not change.undone and not change.reverts)
    if chosen := list(dict.fromkeys(calls if request.key or request.since is not None else islice(calls, 1))):
        return chosen
    whose = f" by the key {one_line(request.key, 60)}" if request.key else ""
    when = "" if request.since is None else " from that time"
    raise NotFound(f"There is no change{' by this key' if own_key else whose} left to undo{when}.")


def _undo_call(changer: Changer, call: str, force: bool, kept: set[str]) -> tuple[str, list[str], list[str]]:
    """Returns a line that says what was done, lines on what was not, and the paths."""
    history = changer.history
    path_rules = changer.path_rules
    store = history.store
    changes = list(store.changes(call))
    changes = [change for change in changes if not change.undone] or changes
    if not changes:
        raise NotFound("It has just left the undo store, which is full.")
    steps = [*store.steps(change) for change in reversed(changes)]
    history.reserve(paths_of(steps))
    steps = [step for step in steps if not is_among(step.path, kept)]
    plan = Reversal(steps, None if changer.call.caller.is_owner else path_rules, history.yield_to_small)
    title = changes[0].title
    if plan.changed_since and not force:
        raise Refused(
            f"Nothing was undone: {_named(path_rules, plan.changed_since)} changed again after {call} ({title}). "
            f"Undo the later change first, or the owner can overwrite it with `{history.undo_command(call)} --force`."
        )
    if not (force or kept):
        unsure = paths_of([*store.steps(change) for change in changes if change.unsure])
        _ask_about_edits(changer, call, title, [path for path in plan.discarded if path in unsure])
    left = [f"Left as it is, since it {why}: {_named(path_rules, paths)}." for why, paths in plan.left.items()]
    paths = list(dict.fromkeys(step.path for step in plan.steps))
    if plan.steps:
        deletes = changer.call.asks_for("delete") and any(step.before and not step.after for step in plan.steps)
        guarded = any(path_rules.asks_to_write(step.source) for step in plan.steps if step.source)
        preview = f"undo {title}: {_named(path_rules, paths, 200)}"
        changer.ask("delete" if deletes else "write", plan.steps, preview, guarded)
        changer.perform(f"undo {title}"[:200], history.save(plan.steps, pass_unreadable=True), reverts=call)
    elif "is out of this key's reach" in plan.left:
        raise Refused(f"{left[0]} The owner can use `{history.undo_command(call)}`.")
    with suppress(sqlite3.OperationalError):  # The files are back. Undoing it again would find nothing to do.
        store.mark_undone(call, True)
        store.commit()
    line = f"Undid {call} ({title}): {_named(path_rules, paths) or 'no file needed to change'}."
    return line + _overlap(store, changes, _own_key(changer)), left, [path_rules.show(path) for path in paths[:100]]


def _ask_about_edits(changer: Changer, call: str, title: str, paths: list[str]) -> None:
    """The system does not say who wrote a file, so only the owner can tell whether these hold their work."""
    if paths and changer.call.caller.is_owner:
        raise Refused(
            f"Nothing was undone: {_named(changer.path_rules, paths, 40)} changed while {call} ({title}) ran, and "
            f"would lose any edit of yours from that time. If you made none, use `{changer.history.undo_command(call)} "
            "--force`; else name each file that is to stay with `--keep PATH`."
        )
    if paths:
        reason = "It discards what was saved while a command ran, which may include the owner's own edits"
        preview = f"undo {title}: {_named(changer.path_rules, paths, 200)}"
        changer.call.require_approval(reason, preview, "an undo of a long command")


def _overlap(store: Store, changes: list[Change], own_key: str) -> str:
    """Which of several running commands changed a file is a guess, so the others' changes are named."""
    later = (each for each in store.changes(key=own_key, since=changes[-1].began) if not each.undone)
    if others := dict.fromkeys(each.call for each in later if each.overlaps and each.began < changes[0].time):
        return f" Other commands ran meanwhile; changes put down to them remain: {', '.join(islice(others, 8))}."
    shared = any(each.overlaps for each in changes)
    return " Other commands ran meanwhile, and may have made some of these." if shared else ""


def _named(path_rules: PathRules, paths: list[str], most: int = MAX_NAMED) -> str:
    more = f" and {len(paths) - most} more" if len(paths) > most else ""
    return ", ".join(path_rules.show(path) for path in paths[:most]) + more


def list_changes(store: Store, request: ListChanges) -> ChangeList:
    entries: dict[str, ChangeEntry] = {}
    for each in store.changes(key=request.key, since=request.since):
        if each.call not in entries and len(entries) >= request.limit:
            break
        blank = ChangeEntry(each.call, each.key, each.label, each.title, each.time, 0, bool(each.undone))
        entries.setdefault(each.call, blank).paths += each.paths
    return ChangeList(list(entries.values()))
