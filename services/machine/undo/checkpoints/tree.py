"""One root's checkpoint, and how the disk has come to differ from it. For the history's thread."""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress

from services.machine.fs.ignores import git_folder
from services.machine.fs.inotify import Inotify, sees_all_changes
from services.machine.fs.paths import split
from services.machine.fs.states import State, Step, is_same, outline, with_content
from services.machine.undo.checkpoints.scope import Scope
from services.machine.undo.file_changes import MAX_ENTRIES
from services.machine.undo.history import History
from services.machine.undo.store import Kept

NOTED_AT_ONCE = 2000
STALE_SEC = 0.2
COARSEST_CLOCK_NS = 2_000_000_000


def stamp_of(found: os.stat_result) -> int:
    """A file that changed within a tick of its disk's clock could change again unnoticed."""
    if abs(time.time_ns() - found.st_ctime_ns) < COARSEST_CLOCK_NS:
        return 0
    return hash((found.st_ino, found.st_size, found.st_mode, found.st_mtime_ns, found.st_ctime_ns))


class Tree:
    def __init__(self, root: str, is_protected: Callable[[str], bool], history: History) -> None:
        self.root, self._scope = root, Scope(root, is_protected)
        self._store, self._give_way = history.store, history.give_way
        self.size = self._unread_size = self._count = 0
        self.is_partial = False
        """Whether entries were passed over for their number."""
        self._folders: dict[str, dict[str, Kept | None]] = {root: {}}  # None: it is there, and not covered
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
        """Whether `look` and `save` have nothing to do, if that is known without touching the disk."""
        return bool(self._watcher and self._walked and not self._unsaved and not self._watcher.pending())

    def may_have_changed(self, seconds_since_look: float) -> bool:
        return self._watcher.pending() if self._watcher else seconds_since_look > STALE_SEC

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
        self._watcher = None

    def look(self) -> None:
        """Finds what differs, reading no content."""
        changed = self._watcher.drain() if self._watcher else None
        if changed is None or not self._walked or (self.root, "") in changed:
            self._walk_all()
        else:
            self._follow(changed)
        if self.is_partial and self._count < MAX_ENTRIES * 0.9:
            self._walk_all()

    def _walk_all(self) -> None:
        self.is_partial = False
        self._walk(self.root, is_news=self._walked)
        self._walked = os.path.isdir(self.root)

    def _follow(self, changed: set[tuple[str, str]]) -> None:
        for folder, name in sorted(changed):
            if repository := self._git_folders.get(folder):
                self._follow_git(repository, name)
            elif name in (".gitignore", ".git") and folder in self._folders:
                self._walk(folder, True)
        for folder, name in sorted(changed):
            if name and folder in self._folders:
                self._visit(folder, name, True, written=True)

    def save(self, room: int) -> list[Step]:
        """Stores what `look` found, the smallest files first, and gives the differences."""
        if self._too_large and self.size <= room:
            self._unread, self._too_large = self._unread | self._too_large, set()
        for path, entry in sorted(self._entries(self._unread), key=lambda each: (each[1].state.size, each[0])):
            self._give_way()
            if self.size - self._unread_size + entry.state.size > room:
                self._too_large.add(path)
                continue
            try:
                state = with_content(path, entry.state, self._store.keep)
            except OSError:  # If it was removed or replaced meanwhile, the next look says so.
                continue
            folder, name = split(path)
            self._folders[folder][name] = Kept(state, entry.stamp)
            self.size += state.size - entry.state.size
            self._unread_size -= entry.state.size
            self._unsaved.add(path)
        self._unread.clear()
        unsaved = sorted(self._unsaved)
        for at in range(0, len(unsaved), NOTED_AT_ONCE):
            self._give_way()
            self._store.note([(path, self._entry(path)) for path in unsaved[at : at + NOTED_AT_ONCE]])
        steps = [Step.at(path, was, self._state(path)) for path, was in self._was.items()]
        self._unsaved, self._was = set(), {}
        return [step for step in steps if not is_same(step.before, step.after)]

    def forget_ignored(self) -> None:
        """Not while a command runs: it could have a folder ignored, and then destroy it."""
        for path, entry in self._entries(self._now_ignored):
            if self._entry(path) and self._scope.is_ignored(path, entry.state.kind == "folder"):
                self._remove(path, False)
                self._folders[os.path.dirname(path)][os.path.basename(path)] = None
        self._now_ignored.clear()

    def _follow_git(self, repository: str, name: str) -> None:
        if repository in self._folders and name == "exclude":
            self._walk(repository, True)
        elif repository in self._folders and name == "index":
            for path in sorted(self._scope.read_index(repository)):
                folder, name = os.path.split(path)
                if self._folders.get(folder, {}).get(name, True) is None:
                    self._visit(folder, name, False)

    def _walk(self, top: str, is_news: bool) -> None:
        waiting = [(top, is_news)]
        while waiting:
            folder, is_news = waiting.pop()
            self._watch(folder)
            try:
                names = os.listdir(folder)
            except FileNotFoundError, NotADirectoryError:
                names = []
            except OSError:
                self._scope.enter(folder, False)
                continue
            if ".git" in names:
                for each in (git := git_folder(folder), os.path.join(git, "info")):
                    self._git_folders[each] = folder
                    self._watch(each)
            self._scope.enter(folder, ".git" in names)
            for name in self._folders[folder].keys() | names:
                waiting += self._compare(folder, name, is_news, False)

    def _visit(self, folder: str, name: str, is_news: bool, written: bool = False) -> None:
        for inner in self._compare(folder, name, is_news, written):
            self._walk(*inner)

    def _compare(self, folder: str, name: str, is_news: bool, written: bool) -> list[tuple[str, bool]]:
        """Brings one entry up to date. If it is a folder to enter, gives it and whether what is new there is news."""
        self._give_way()
        path, entries = folder.rstrip(os.sep) + os.sep + name, self._folders[folder]
        known = entries.get(name)
        try:
            found = os.lstat(path)
            state = outline(path, found)
        except FileNotFoundError, NotADirectoryError:
            self._remove(path, True)
            return []
        except OSError:
            return []
        if state.kind == "special" or self._scope.is_off_limits(path, name):
            self._remove(path, True)
            return []
        is_folder = stat.S_ISDIR(found.st_mode)
        if self._scope.is_ignored(path, is_folder):
            if not known:
                entries[name] = None
                return []
            self._now_ignored.add(path)
        if not known and self._count >= MAX_ENTRIES:
            entries[name], self.is_partial = None, True
            return []
        # What was there all along and merely stopped being ignored was not made by anybody, and no undo removes it.
        is_news = is_news and (bool(known) or name not in entries)
        stamp = stamp_of(found) if state.kind == "file" else 0
        if not known or (
            written or not stamp or stamp != known.stamp if state.kind == "file" else state != known.state
        ):
            if known or is_news:
                self._was.setdefault(path, self._state(path))
            if known and known.state.kind == "folder" and not is_folder:
                self._remove(path, True)
            self._set(path, Kept(state, stamp))
        return [(path, is_news)] if is_folder else []

    def _remove(self, top: str, is_news: bool) -> None:
        paths = [top]
        for path in paths:
            paths += [os.path.join(path, name) for name in self._folders.get(path, ())]
        for path in reversed(paths):
            self._give_way()
            if (entry := self._entry(path)) and is_news:
                self._was.setdefault(path, entry.state)
            self._set(path, None)

    def _set(self, path: str, entry: Kept | None) -> None:
        folder, name = split(path)
        old = self._folders[folder].pop(name, None)
        for each, sign in ((old, -1), (entry, 1)):
            if each:
                self._count += sign
                self.size += sign * each.state.size
                self._unread_size += sign * each.state.size * (not each.state.is_restorable)
                self._unsaved.add(path)
        self._too_large.discard(path)
        (self._unread.add if entry and not entry.state.is_restorable else self._unread.discard)(path)
        if entry:
            self._folders[folder][name] = entry
        if entry and entry.state.kind == "folder":
            self._folders.setdefault(path, {})
        elif self._folders.pop(path, None) is not None:
            self._scope.leave(path)

    def _entry(self, path: str) -> Kept | None:
        folder, name = split(path)
        return self._folders.get(folder, {}).get(name)

    def _state(self, path: str) -> State | None:
        return entry.state if (entry := self._entry(path)) else None

    def _entries(self, paths: set[str]) -> list[tuple[str, Kept]]:
        return [(path, entry) for path in paths if (entry := self._entry(path))]

    def _watch(self, folder: str) -> None:
        try:
            if self._watcher:
                self._watcher.add(folder)
        except FileNotFoundError, NotADirectoryError, PermissionError:
            pass
        except OSError:  # The system allows no more watches, so from now on every look is a walk.
            self.close()
