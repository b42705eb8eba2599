"""Keeps one root's checkpoint, and finds how the disk differs from it. Only the history's thread uses it."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from services.machine.fs.ignores import git_folder
from services.machine.fs.inotify import Inotify, sees_all_changes
from services.machine.fs.paths import split
from services.machine.fs.states import State, Step, is_same, state_of, with_content
from services.machine.undo.checkpoints.scope import Scope
from services.machine.undo.file_changes import MAX_ENTRIES
from services.machine.undo.history import History
from services.machine.undo.store import CheckpointEntry

SAVED_AT_ONCE = 2000
STALE_SEC = 0.2
COARSEST_CLOCK_NS = 2_000_000_000


def stamp_of(found: os.stat_result) -> int:
    """A file that changed within a tick of its disk's clock could change again unnoticed."""
    if abs(time.time_ns() - found.st_ctime_ns) < COARSEST_CLOCK_NS:
        return 0
    return hash((found.st_ino, found.st_size, found.st_mode, found.st_mtime_ns, found.st_ctime_ns))


class Tree:
    def __init__(self, root: str, is_protected: Callable[[str], bool], history: History) -> None:
        self.root = root
        self._scope = Scope(root, is_protected)
        self._store = history.store
        self._yield_to_small = history.yield_to_small
        self.size = self._unread_size = self._count = 0
        self.is_partial = False  # This is set when there are too many entries to keep them all.
        self._folders: dict[str, dict[str, CheckpointEntry | None]] = {
            root: {}
        }  # None marks what is there but not kept.
        self._unread: set[str] = set()
        self._too_large: set[str] = set()
        self._unsaved: set[str] = set()
        self._now_ignored: set[str] = set()
        self._was: dict[str, State | None] = {}
        self._git_folders: dict[str, str] = {}
        self._walked = False
        self._watcher: Inotify | None = None
        with suppress(OSError):
            self._watcher = Inotify() if sees_all_changes(root) else None
        for path, entry in self._store.checkpoint(root):
            if split(path)[0] in self._folders:
                self._set(path, entry)
        self._unsaved.clear()

    def is_current(self) -> bool:
        """Says whether `scan` and `save` have nothing to do, if that is known without touching the disk."""
        return bool(self._watcher and self._walked and not self._unsaved and not self._watcher.pending())

    def may_have_changed(self, seconds_since_scan: float) -> bool:
        return self._watcher.pending() if self._watcher else seconds_since_scan > STALE_SEC

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
        self._watcher = None

    def scan(self) -> None:
        """Finds what differs, reading no content."""
        events = self._watcher.events() if self._watcher else None
        changed = {(folder, name) for folder, name, _ in events or ()}
        if events is None or not self._walked or (self.root, "") in changed:
            self._walk_all()
        else:
            self._follow(changed)
        if self.is_partial and self._count < MAX_ENTRIES * 0.9:
            self._walk_all()

    def _walk_all(self) -> None:
        self.is_partial = False
        self._walk(self.root, is_change=self._walked)
        self._walked = os.path.isdir(self.root)

    def _follow(self, changed: set[tuple[str, str]]) -> None:
        for folder, name in sorted(changed):
            if repository := self._git_folders.get(folder):
                if repository in self._folders:
                    self._follow_git(repository, name)
            elif name in (".gitignore", ".git") and folder in self._folders:
                self._walk(folder, True)
        for folder, name in sorted(changed):
            if name and folder in self._folders:
                self._visit(folder, name, True, written=True)

    def save(self, room: int) -> list[Step]:
        """Stores what `scan` found, the smallest files first, and returns the differences."""
        if self._too_large and self.size <= room:
            self._unread |= self._too_large
            self._too_large.clear()
        for path, entry in sorted(self._entries(self._unread), key=lambda each: (each[1].state.size, each[0])):
            self._yield_to_small()
            if self.size - self._unread_size + entry.state.size > room:
                self._too_large.add(path)
                continue
            try:
                state = with_content(path, entry.state, self._store.put_chunk)
            except OSError:  # If it was removed or replaced meanwhile, the next scan says so.
                continue
            folder, name = split(path)
            self._folders[folder][name] = CheckpointEntry(state, entry.stamp)
            self.size += state.size - entry.state.size
            self._unread_size -= entry.state.size
            self._unsaved.add(path)
        self._unread.clear()
        unsaved = sorted(self._unsaved)
        for at in range(0, len(unsaved), SAVED_AT_ONCE):
            self._yield_to_small()
            self._store.save_entries([(path, self._entry(path)) for path in unsaved[at : at + SAVED_AT_ONCE]])
        steps = [Step.at(path, was, self._state(path)) for path, was in self._was.items()]
        self._unsaved.clear()
        self._was.clear()
        return [step for step in steps if not is_same(step.before, step.after)]

    def forget_ignored(self) -> None:
        """Never call it while a command runs, which could have a folder ignored, and then destroy it."""
        for path, entry in self._entries(self._now_ignored):
            if self._entry(path) and self._scope.is_ignored(path, entry.state.kind == "folder"):
                self._remove(path, False)
                self._folders[os.path.dirname(path)][os.path.basename(path)] = None
        self._now_ignored.clear()

    def _follow_git(self, repository: str, name: str) -> None:
        if name == "exclude":
            self._walk(repository, True)
        elif name == "index":
            for path in sorted(self._scope.read_index(repository)):
                folder, name = os.path.split(path)
                if self._folders.get(folder, {}).get(name, True) is None:
                    self._visit(folder, name, False)

    def _walk(self, top: str, is_change: bool) -> None:
        waiting = [(top, is_change)]
        while waiting:
            folder, is_change = waiting.pop()
            self._watch(folder)
            try:
                names = os.listdir(folder)
            except FileNotFoundError, NotADirectoryError:
                names = []
            except OSError:
                self._scope.enter(folder, False)
                continue
            if ".git" in names:
                git = git_folder(folder)
                for each in (git, os.path.join(git, "info")):
                    self._git_folders[each] = folder
                    self._watch(each)
            self._scope.enter(folder, ".git" in names)
            for name in self._folders[folder].keys() | names:
                waiting += self._compare(folder, name, is_change, False)

    def _visit(self, folder: str, name: str, is_change: bool, written: bool = False) -> None:
        for inner in self._compare(folder, name, is_change, written):
            self._walk(*inner)

    def _compare(self, folder: str, name: str, is_change: bool, written: bool) -> list[tuple[str, bool]]:
        """Brings one entry up to date. Returns it if it is a folder to enter, with the `is_change` for its entries."""
        self._yield_to_small()
        path = folder.rstrip(os.sep) + os.sep + name
        entries = self._folders[folder]
        known = entries.get(name)
        try:
            found = os.lstat(path)
            state = state_of(path, found)
        except FileNotFoundError, NotADirectoryError:
            self._remove(path, True)
            return []
        except OSError:
            return []
        if state.kind == "special" or self._scope.is_off_limits(path, name):
            self._remove(path, True)
            return []
        is_folder = state.kind == "folder"
        if self._scope.is_ignored(path, is_folder):
            if not known:
                entries[name] = None
                return []
            self._now_ignored.add(path)
        if not known and self._count >= MAX_ENTRIES:
            entries[name] = None
            self.is_partial = True
            return []
        # What was there all along and merely stopped being ignored was not made by anybody, and no undo removes it.
        is_change = is_change and (bool(known) or name not in entries)
        stamp = stamp_of(found) if state.kind == "file" else 0
        is_stale = state.kind == "file" and (written or not stamp)
        if not known or is_stale or (stamp != known.stamp if state.kind == "file" else state != known.state):
            if known or is_change:
                self._was.setdefault(path, self._state(path))
            if known and known.state.kind == "folder" and not is_folder:
                self._remove(path, True)
            self._set(path, CheckpointEntry(state, stamp))
        return [(path, is_change)] if is_folder else []

    def _remove(self, top: str, is_change: bool) -> None:
        paths = [top]
        for path in paths:
            paths += [os.path.join(path, name) for name in self._folders.get(path, ())]
        for path in reversed(paths):
            self._yield_to_small()
            if is_change and (entry := self._entry(path)):
                self._was.setdefault(path, entry.state)
            self._set(path, None)

    def _set(self, path: str, entry: CheckpointEntry | None) -> None:
        folder, name = split(path)
        old = self._folders[folder].pop(name, None)
        for each, sign in ((old, -1), (entry, 1)):
            if each:
                self._count += sign
                self.size += sign * each.state.size
                self._unread_size += 0 if each.state.is_restorable else sign * each.state.size
                self._unsaved.add(path)
        self._too_large.discard(path)
        self._unread.discard(path)
        if entry:
            self._folders[folder][name] = entry
            if not entry.state.is_restorable:
                self._unread.add(path)
        if entry and entry.state.kind == "folder":
            self._folders.setdefault(path, {})
        elif self._folders.pop(path, None) is not None:
            self._scope.leave(path)

    def _entry(self, path: str) -> CheckpointEntry | None:
        folder, name = split(path)
        return self._folders.get(folder, {}).get(name)

    def _state(self, path: str) -> State | None:
        return entry.state if (entry := self._entry(path)) else None

    def _entries(self, paths: set[str]) -> list[tuple[str, CheckpointEntry]]:
        return [(path, entry) for path in paths if (entry := self._entry(path))]

    def _watch(self, folder: str) -> None:
        try:
            if self._watcher:
                self._watcher.add(folder)
        except FileNotFoundError, NotADirectoryError, PermissionError:
            pass
        except OSError:  # The system allows no more watches, so from now on every scan is a walk.
            self.close()
