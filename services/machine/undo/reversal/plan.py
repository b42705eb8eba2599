"""Reverses steps on the planned disk, and notes all that stands in the way."""

import os
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby, pairwise

from msgspec.structs import replace

from services.lib.tools import Failed
from services.machine.fs.guarded import fold
from services.machine.fs.paths import ancestors, overlap
from services.machine.fs.states import UMASK, FileStep, State, Tail, is_same
from services.machine.undo.reversal.merging import MAX_MERGED_BYTES, without_change
from services.machine.undo.reversal.planned_disk import PlannedDisk
from services.machine.undo.store import Store

NOT_KEPT = "was not kept"
HOLDS_OTHERS = "holds other files"
GONE = "is gone"
NO_FOLDER = "has a file in the place of its folder"


class Plan:
    """It is what a forced undo would do. Without force, one that has `conflicts` is not carried out."""

    def __init__(self, store: Store, yield_to_small: Callable[[], None]) -> None:
        self.disk = PlannedDisk(store)
        self.conflicts: list[str] = []  # Later work on these paths would be overwritten.
        self.left: dict[str, list[str]] = {}  # These paths can't be put back, for the reason that is their key.
        self.touched: list[str] = []
        self.merged: dict[str, None] = {}
        self.made_folders: list[str] = []  # These were there before, and something later took them away.
        self.already: list[str] = []  # Something later made these as they were before.
        self.discarded: list[str] = []  # These files would lose their present content.
        self.altered: list[str] = []  # These deleted files can come back only as they were last written.
        self._store = store
        self._yield_to_small = yield_to_small

    def take_back(self, steps: list[FileStep], adapt: Callable[[list[FileStep]], list[FileStep]]) -> None:
        """`steps` are oldest first. `adapt` may replace some of them just before their turn."""
        for has_states, run in groupby(reversed(steps), lambda step: not (step.source or step.tail)):
            if has_states:
                self._put_back(adapt([*run][::-1]))
                continue
            for step in (*adapt([each]) for each in run):
                if step.tail:
                    self._reverse_tail(step.path, step.tail)
                else:
                    self._move_back(step.path, step.source)

    def leave(self, why: str, path: str) -> None:
        self.left.setdefault(why, []).append(path)

    def _put(self, path: str, wanted: State | None) -> None:
        self._yield_to_small()
        if not wanted or self._make_folder_for(path):
            self.disk.put(path, wanted)
            self.touched.append(path)

    def _make_folder_for(self, path: str) -> bool:
        missing = []
        for folder in ancestors(os.path.dirname(path)):
            if self.disk.folder(folder):
                break
            if self.disk.entry(folder):
                self.leave(NO_FOLDER, path)
                return False
            missing.append(folder)
        for folder in reversed(missing):
            self.disk.put(folder, State("folder", 0o777 & ~UMASK))
            self.made_folders.append(folder)
        return True

    def _remove_all(self, top: str) -> None:
        paths = [top]
        for path in paths:
            paths += self.disk.inside(path)
        for path in reversed(paths):
            self._put(path, None)

    def _move_back(self, path: str, source: str) -> None:
        moved, there = self.disk.entry(path), self.disk.entry(source)
        if moved and overlap(path, source):  # Later renames have taken it to its old place, or into it.
            if path == source:
                self.already.append(source)
            else:
                self.leave("lies in the way of its own old name", path)
            return
        if there and moved and _is_other_spelling(there.origin, moved.origin):
            there = None
        if not moved:
            if there:
                self.already.append(source)
            else:
                self.leave(*((NOT_KEPT, source) if self._store.held.contains(path) else (GONE, path)))
            return
        if there and self._store.held.contains(path):  # The deleted folder is put back into the one that is there now.
            self._put_back(self._store.expand([FileStep.move(source, path)]))
            return
        if there and self._store.held.contains(source):  # It is back in the store, and `path` is something else.
            self.already.append(path)
            return
        if there:
            self.conflicts.append(source)
            self._remove_all(source)
        if self._make_folder_for(source):
            self.disk.move(path, source)
            self.touched.append(path if self._store.held.contains(source) else source)

    def _reverse_tail(self, path: str, tail: Tail) -> None:
        now = self.disk.state(path)
        if not now or now.kind != "file":
            self.leave(GONE, path)
            return
        grown = now.size - tail.start
        end = self.disk.read(path, tail.start) if 0 <= grown <= len(tail.data) + MAX_MERGED_BYTES else None
        if end == (tail.data if tail.cut else b""):
            self.already.append(path)
            return
        if tail.cut:
            self.disk.change_end(path, Tail(now.size, tail.data))
        elif end and end.endswith(tail.data) and end.count(tail.data) == 1:
            self.disk.change_end(path, Tail(now.size - len(tail.data), tail.data, cut=True))
        elif end and (end.startswith(tail.data) or end.count(tail.data) == 1) and now.size <= MAX_MERGED_BYTES:
            start = (self.disk.read(path) or b"")[: tail.start]
            self.disk.put(
                path, self.disk.file_like(self.disk.stored(path) or now, start + end.replace(tail.data, b"", 1))
            )
            self.merged[path] = None
        else:
            self.leave("changed again after the append", path)
            return
        self.touched.append(path)

    def _put_back(self, steps: list[FileStep]) -> None:
        history: dict[str, list[FileStep]] = {}
        for step in steps:
            history.setdefault(step.path, []).append(step)
        differences = dict(found for path in sorted(history) if (found := self._difference(path, history[path])))
        for path in differences:
            now = self.disk.state(path)
            if now and now.kind == "folder" and not now.mode & 0o200:  # Nothing in it can change until it is writable.
                self._put(path, State("folder", now.mode | 0o700, now.owner))
        for path, wanted in reversed([*differences.items()]):
            now = self.disk.state(path)
            if not now or (wanted and (now.kind == "folder") == (wanted.kind == "folder")):
                continue
            if not self.disk.inside(path):
                self._put(path, None)
            elif wanted:
                self.conflicts.append(path)
                self._remove_all(path)
            else:
                self.leave(HOLDS_OTHERS, path)
        read_only = []
        for path, wanted in differences.items():
            if wanted and wanted.kind == "folder" and wanted.mode & 0o700 != 0o700:  # It must be filled first.
                read_only.append((path, wanted))
                self._put(path, State("folder", wanted.mode | 0o700, wanted.owner))
            elif wanted:
                self._put(path, wanted)
        for path, wanted in reversed(read_only):
            self._put(path, wanted)

    def _difference(self, path: str, steps: list[FileStep]) -> tuple[str, State | None] | None:
        """Returns the path with the state that it is to have, unless it stays as it is."""
        self._yield_to_small()
        now, wanted = self.disk.state(path), steps[0].before
        if self.disk.holds(path, wanted):
            if not is_same(wanted, steps[-1].after):
                self.already.append(path)
            return None
        if wanted and not self._store.has(wanted):
            if now or not (wanted := self._store.held.last_version(wanted)):
                self.leave(NOT_KEPT, path)
                return None
            self.altered.append(path)
        is_untouched = self.disk.holds(path, steps[-1].after) and all(
            is_same(earlier.after, later.before) for earlier, later in pairwise(steps)
        )
        if not is_untouched and not (now and now.kind == "folder" and not wanted and _made_folder(steps)):
            if not (merged := self._merge(path, steps)):
                self.conflicts.append(path)
            elif self.disk.holds(path, merged):
                self.already.append(path)
                return None
            else:
                self.merged[path] = None
                wanted = merged
        if now and now.size and not (wanted and self.disk.holds(path, replace(wanted, mode=now.mode))):
            self.discarded.append(path)
        return path, wanted

    def _merge(self, path: str, steps: list[FileStep]) -> State | None:
        """Returns the file without these steps and with all later work, or None if the two can't be told apart."""
        now = self.disk.state(path)
        pairs = [(step.before, step.after) for step in reversed(steps)]
        if not (now and now.kind == "file" and now.size <= MAX_MERGED_BYTES):
            return None
        data, mode = self.disk.read(path), now.mode
        for before, after in pairs:
            old, new = self._content(before), self._content(after)
            if not (before and after) or old is None or new is None or data is None:
                return None
            if before.mode != after.mode:
                if mode not in (before.mode, after.mode):
                    return None
                mode = before.mode
            if old != new:
                data = old if data == new else without_change(old, new, data)
        return None if data is None else self.disk.file_like(replace(self.disk.stored(path) or now, mode=mode), data)

    def _content(self, state: State | None) -> bytes | None:
        if state and state.kind == "file" and state.size <= MAX_MERGED_BYTES and self._store.has(state):
            with suppress(Failed):  # Older stores kept only what a change replaced.
                return b"".join(self._store.content(state))
        return None


def _made_folder(steps: list[FileStep]) -> bool:
    return bool(steps[-1].after and steps[-1].after.kind == "folder")


def _is_other_spelling(path: str, other: str) -> bool:
    """A case-blind disk finds a file under its old name too, if a move changed only the letter case."""
    folder, name = os.path.split(path)
    return bool(path and other) and fold(path) == fold(other) and name not in os.listdir(folder)
