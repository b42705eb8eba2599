"""Keeps one root's checkpoint, and finds how the disk differs from it. Only the history's thread uses it."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec.structs import replace

from services.machine.fs.ignores import git_folder
from services.machine.fs.inodes import identity_of
from services.machine.fs.inotify import SAVED, Inotify, sees_all_changes
from services.machine.fs.paths import split
from services.machine.fs.states import CHUNK, FileStep, State, is_same, state_of
from services.machine.undo.checkpoints.copies import COARSEST_CLOCK_NS, whole_copy
from services.machine.undo.checkpoints.renames import steps_between
from services.machine.undo.checkpoints.room import SHARES, Room, may_link, prefers_link
from services.machine.undo.checkpoints.scope import MARKERS, Rank, Scope
from services.machine.undo.file_changes import MAX_ENTRIES
from services.machine.undo.history import History
from services.machine.undo.store import CheckpointEntry

SAVED_AT_ONCE = 2000
STALE_SEC = 0.2


def stamp_of(found: os.stat_result) -> int:
    """A file that changed within a tick of its disk's clock could change again unnoticed."""
    if abs(time.time_ns() - found.st_ctime_ns) < COARSEST_CLOCK_NS:
        return 0
    return hash((found.st_ino, found.st_size, found.st_mode, found.st_mtime_ns, found.st_ctime_ns))


def _start_of_log(path: str, was: CheckpointEntry | None, now: CheckpointEntry) -> tuple[bytes, ...]:
    """Returns the whole chunks that a log had before it grew. To read them again would slow every command."""
    if not (was and was.state.chunks and was.identity == now.identity and path.endswith((".log", "nohup.out"))):
        return ()
    is_appended = was.state.size < now.state.size or is_same(was.state, now.state)
    return was.state.chunks[: was.state.size // CHUNK] if is_appended else ()


class Tree:
    """An entry that is left out is known by name and identity, so that its rename can be undone. It is not entered."""

    def __init__(self, root: str, is_protected: Callable[[str], bool], history: History) -> None:
        self.root = root
        self.room = Room()
        self.partial: set[Rank] = set()  # These have too many entries to keep them all.
        self.uncopied: dict[str, CheckpointEntry] = {}  # These files are held by a link, or not at all.
        self.saves: Counter[str] = Counter()  # how often each file was saved, until the caller clears it
        self.written_as: dict[str, str] = {}  # Each changed through this other name, until the caller clears it.
        self._linked: set[int] = set()  # The files with these identities were seen to have several names.
        self._scope = Scope(root, is_protected)
        self._store = history.store
        self._yield_to_small = history.yield_to_small
        self._folders: dict[str, dict[str, CheckpointEntry]] = {root: {}}
        self._unread: set[str] = set()
        self._unsaved: set[str] = set()
        self._now_left_out: set[str] = set()
        self._was: dict[str, CheckpointEntry | None] = {}
        self._git_folders: dict[str, str] = {}
        self._free: dict[int, int] = {}  # the room that each rank had left after the last save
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
        has_work = self._unsaved or self._unread or self._was
        return bool(self._watcher and self._walked and not (has_work or self._watcher.pending()))

    def may_have_changed(self, seconds_since_scan: float) -> bool:
        return self._watcher.pending() if self._watcher else seconds_since_scan > STALE_SEC

    def too_large_to_copy(self) -> list[tuple[str, CheckpointEntry]]:
        """Returns the files that have no copy, and those not yet read that can't get one."""
        large = [each for each in self._entries(self._unread) if each[1].state.size > self.room.limit(each[1].rank)]
        return [*self.uncopied.items(), *large]

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
        self._watcher = None

    def scan(self) -> None:
        """Finds what differs, reading no content."""
        events = self._watcher.events() if self._watcher else None
        changed = {(folder, name) for folder, name, _ in events or ()}
        self.saves.update(os.path.join(folder, name) for folder, name, mask in events or () if mask & SAVED)
        if events is None or not self._walked or (self.root, "") in changed:
            self._walk_all()
        else:
            self._follow(changed)
        if any(self.room.entries[rank] < MAX_ENTRIES * 0.9 for rank in self.partial):
            self._walk_all()

    def _walk_all(self) -> None:
        self.partial.clear()
        self._walk(self.root, is_change=self._walked)
        self._walked = os.path.isdir(self.root)

    def _follow(self, changed: set[tuple[str, str]]) -> None:
        for folder, name in sorted(changed):
            if repository := self._git_folders.get(folder):
                if repository in self._folders:
                    self._follow_git(repository, name)
            elif name in (".gitignore", ".git", *MARKERS) and folder in self._folders:
                self._walk(folder, True)
        for folder, name in sorted(changed):
            if name and folder in self._folders:
                self._visit(folder, name, True, written=True)
        self._follow_links()

    def _follow_links(self) -> None:
        """A write is reported only under the name that was opened, though it changes the file's other names too."""
        versions = (
            (path, each) for path, was in self._was.items() if self._linked for each in (was, self._entry(path))
        )
        names = {each.identity: path for path, each in versions if each and each.identity in self._linked}
        for folder, entries in list(self._folders.items()) if names else ():
            for name in [name for name, entry in entries.items() if entry.identity in names]:
                if (path := os.path.join(folder, name)) not in self._was:
                    self.written_as[path] = names[entries[name].identity]
                    self._visit(folder, name, True)

    def save(self) -> list[FileStep]:
        """Stores what `scan` found, the smallest files first, and returns the differences."""
        if self.uncopied and any(free > self._free.get(rank, 0) for rank, free in self._room_left().items()):
            self._unread.update(path for path, entry in self.uncopied.items() if self.room.fits(entry))
        # A file in a folder that was renamed has the stamp that it had, and need not be read again.
        known = {was.stamp: was.state for was in self._was.values() if was and was.stamp and was.state.chunks}
        busy = set()
        for path, entry in sorted(self._entries(self._unread), key=lambda each: (each[1].state.size, each[0])):
            self._yield_to_small()
            try:
                state = known.get(entry.stamp) or self._keep(path, entry)
            except OSError:  # If it was removed or replaced meanwhile, the next scan says so.
                continue
            if not state:
                busy.add(path)
                state = replace(entry.state, held="")
            stamp = entry.stamp if state.size == entry.state.size else 0
            self._set(path, CheckpointEntry(state, stamp, entry.identity, entry.rank), is_read=True)
            if path in busy:  # Even if it is deleted as it is now, it must not be rescued as whole.
                self.uncopied.pop(path, None)
        self._unread = busy
        for rank in filter(self.room.is_overfull, SHARES):
            self._make_room(rank)
        self._free = self._room_left()
        unsaved = sorted(self._unsaved)
        for at in range(0, len(unsaved), SAVED_AT_ONCE):
            self._yield_to_small()
            self._store.save_entries([(path, self._kept(path)) for path in unsaved[at : at + SAVED_AT_ONCE]])
        steps = steps_between(self._was, {path: self._entry(path) for path in self._was})
        self._unsaved.clear()
        self._was.clear()
        return steps

    def _keep(self, path: str, entry: CheckpointEntry) -> State | None:
        """Returns None if the file changed too fast to be copied."""
        state = replace(entry.state, held="") if entry.state.held else entry.state
        fits = self.room.fits(entry)
        if prefers_link(path, entry) or (not fits and may_link(path, entry)):
            state = self._store.held.hold(path, state)
        if state.held or not fits:
            return state
        return whole_copy(path, state, self._store.put_chunk, _start_of_log(path, self._was.get(path), entry))

    def _room_left(self) -> dict[int, int]:
        return {rank: self.room.limit(rank) - self.room.copied[rank] for rank in SHARES}

    def _make_room(self, rank: int) -> None:
        """Gives up the copies of the largest files."""
        paths = (os.path.join(folder, name) for folder, entries in self._folders.items() for name in entries)
        for path, entry in sorted(self._entries(paths), key=lambda each: -each[1].state.size):
            if entry.rank == rank and entry.state.chunks and self.room.is_overfull(rank):
                state = replace(entry.state, chunks=None)
                state = self._store.held.hold(path, state) if may_link(path, entry) else state
                self._set(path, replace(entry, state=state), is_read=True)

    def forget_left_out(self) -> None:
        """Never call it while a command runs, which could have a folder left out, and then destroy it."""
        for path, entry in self._entries(self._now_left_out):
            folder, name = split(path)
            is_folder = entry.state.kind == "folder"
            if self._entry(path) and self._scope.rank(folder, path, name, is_folder) == Rank.LEFT_OUT:
                self._remove(path, False)
                self._set(path, CheckpointEntry(State(entry.state.kind), 0, entry.identity, Rank.LEFT_OUT))
        self._now_left_out.clear()

    def _follow_git(self, repository: str, name: str) -> None:
        if name in ("info", "exclude"):
            self._walk(repository, True)
        elif name == "index":
            for path in sorted(self._scope.read_index(repository)):
                if (entry := self._entry(path)) and entry.rank != Rank.PROJECT:
                    self._visit(*split(path), True)

    def _walk(self, top: str, is_change: bool) -> None:
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            self._watch(folder)
            try:
                names = os.listdir(folder)
            except FileNotFoundError, NotADirectoryError:
                names = []
            except OSError:
                self._scope.enter(folder, ())
                continue
            if ".git" in names:
                git = git_folder(folder)
                for each in (git, os.path.join(git, "info")):
                    self._git_folders[each] = folder
                    self._watch(each)
            self._scope.enter(folder, names)
            for name in self._folders[folder].keys() | names:
                if inner := self._compare(folder, name, is_change, False):
                    waiting.append(inner)

    def _visit(self, folder: str, name: str, is_change: bool, written: bool = False) -> None:
        if inner := self._compare(folder, name, is_change, written):
            self._walk(inner, is_change)

    def _compare(self, folder: str, name: str, is_change: bool, written: bool) -> str:
        """Brings one entry up to date. Returns its path if it is a folder to enter."""
        self._yield_to_small()
        path = folder.rstrip(os.sep) + os.sep + name
        known = self._folders[folder].get(name)
        try:
            found = os.lstat(path)
            state = state_of(path, found)
        except FileNotFoundError, NotADirectoryError:
            self._remove(path, True)
            return ""
        except OSError:
            return ""
        if state.kind == "special" or self._scope.is_off_limits(folder, path, name):
            self._remove(path, True)
            return ""
        is_folder = state.kind == "folder"
        rank = self._rank(path, self._scope.rank(folder, path, name, is_folder), known)
        stamp = stamp_of(found) if state.kind == "file" and rank != Rank.LEFT_OUT else 0
        if known and known.identity and stamp and stamp == known.stamp and not written:
            if found.st_nlink > 1 and rank != Rank.GIT:
                self._linked.add(known.identity)
            if rank != known.rank:
                self._set(path, replace(known, rank=rank))
            return ""
        entry = CheckpointEntry(state, stamp, identity_of(path, found), rank)
        if state.kind == "file" and found.st_nlink > 1 and rank != Rank.GIT:
            self._linked.add(entry.identity)
        if entry != known or (state.kind == "file" and rank != Rank.LEFT_OUT):
            if known or is_change:
                self._was.setdefault(path, known)
            if not is_folder and path in self._folders:
                self._remove(path, True)
            self._set(path, entry)
        return path if is_folder and rank != Rank.LEFT_OUT else ""

    def _rank(self, path: str, rank: Rank, known: CheckpointEntry | None) -> int:
        """What is kept stays so until `forget_left_out`."""
        if known and known.rank != Rank.LEFT_OUT:
            if rank == Rank.LEFT_OUT:
                self._now_left_out.add(path)
                return known.rank
        elif rank != Rank.LEFT_OUT and self.room.entries[rank] >= MAX_ENTRIES:
            self.partial.add(rank)
            return Rank.LEFT_OUT
        return rank

    def _remove(self, top: str, is_change: bool) -> None:
        paths = [top]
        for path in paths:
            if entries := self._folders.get(path):
                paths += [f"{path}{os.sep}{name}" for name in entries]
        for path in reversed(paths):
            self._yield_to_small()
            if (entry := self._set(path, None)) and is_change:
                self._was.setdefault(path, entry)

    def _set(self, path: str, entry: CheckpointEntry | None, is_read: bool = False) -> CheckpointEntry | None:
        """Returns the entry that was there."""
        folder, name = split(path)
        entries = self._folders[folder]
        if old := entries.pop(name, None):
            self.room.count(old, -1)
            self.uncopied.pop(path, None)
            self._unread.discard(path)
        if entry:
            entries[name] = entry
            self.room.count(entry, 1)
        is_kept = entry is not None and entry.rank != Rank.LEFT_OUT
        if is_kept or (old and old.rank != Rank.LEFT_OUT):
            self._unsaved.add(path)
        if entry and is_kept and entry.state.kind == "folder":
            self._folders.setdefault(path, {})
        elif self._folders.pop(path, None) is not None:
            self._scope.leave(path)
        if entry and is_kept and entry.state.kind == "file" and entry.state.chunks is None:
            if is_read or entry.state.held:
                self.uncopied[path] = entry
            if not is_read:
                self._unread.add(path)
        return old

    def _entry(self, path: str) -> CheckpointEntry | None:
        folder, name = split(path)
        return entries.get(name) if (entries := self._folders.get(folder)) else None

    def _kept(self, path: str) -> CheckpointEntry | None:
        return entry if (entry := self._entry(path)) and entry.rank != Rank.LEFT_OUT else None

    def _entries(self, paths: Iterable[str]) -> list[tuple[str, CheckpointEntry]]:
        return [(path, entry) for path in paths if (entry := self._entry(path))]

    def _watch(self, folder: str) -> None:
        try:
            if self._watcher:
                self._watcher.add(folder)
        except FileNotFoundError, NotADirectoryError, PermissionError:
            pass
        except OSError:  # The system allows no more watches, so from now on every scan is a walk.
            self.close()
