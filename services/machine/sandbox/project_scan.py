"""Finds the virtual environments and lock files in a root, and follows them as they come and go."""

import asyncio
import errno
import os
import weakref
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from services.machine.fs.inotify import Inotify, sees_all_changes
from services.machine.sandbox.project_needs import MARKS, Needs, read_needs, stamp, stamps_behind

MAX_FOLDERS = 10_000
SKIPPED = (".git", "node_modules", "__pycache__")
IS_FOLDER = 0x40000000  # in an event's mask


@dataclass
class _Listing:
    inode: int
    stamp: object
    folders: list[str] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)


class ProjectScan:
    """Folders near the root come first, so a huge tree loses only its deepest projects."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._listings: dict[str, _Listing] = {}
        self._outdated: set[str] = set()
        self._marks: dict[str, tuple[object, Needs]] = {}  # how each one's files were, and what they said
        self._needs = Needs()
        self._lock = asyncio.Lock()
        self._inotify: Inotify | None = None  # Without one, each folder's stamp is compared.

    @property
    def is_cut_short(self) -> bool:
        return len(self._listings) >= MAX_FOLDERS

    async def needs(self) -> Needs:
        async with self._lock:
            if not self._is_current():
                await asyncio.to_thread(self._update)
            return self._needs

    def _is_current(self) -> bool:
        if not self._inotify:
            return False
        events = self._inotify.events()
        if events is None:
            self._outdated.update(self._listings)
        for folder, name, mask in events or ():
            if mask & IS_FOLDER and name not in SKIPPED:
                self._outdated |= {folder, os.path.join(folder, name)}
            elif name in MARKS or not name:
                self._outdated.add(folder)
        return not self._outdated and all(stamps_behind(mark) == seen for mark, (seen, _) in self._marks.items())

    def _update(self) -> None:
        outdated, self._outdated = self._outdated, set()
        if not self._listings:
            self._start_watching()
        listings: dict[str, _Listing] = {}
        ahead = deque([(self._root, False)])
        while ahead and len(listings) < MAX_FOLDERS:
            folder, parent_replaced = ahead.popleft()
            old = self._listings.get(folder)
            changed = parent_replaced or folder in outdated
            if old and not self._inotify:
                changed |= old.stamp != stamp(folder)
            with suppress(OSError):
                listings[folder] = new = old if old and not changed else self._list(folder)
                replaced = parent_replaced or not old or old.inode != new.inode
                ahead += ((each, replaced) for each in new.folders)
        self._listings = listings
        if not listings:  # The root is gone, so nothing would report its return.
            self._stop_watching()
        self._read_marks()

    def _read_marks(self) -> None:
        marks = {}
        for mark in (*listing.marks for listing in self._listings.values()):
            now = stamps_behind(mark)
            known = self._marks.get(mark)
            marks[mark] = known if known and known[0] == now else (now, read_needs(mark))
        self._marks = marks
        self._needs = Needs.joined([needs for _, needs in marks.values()])

    def _list(self, folder: str) -> _Listing:
        self._watch(folder)
        listing = _Listing(os.lstat(folder).st_ino, stamp(folder))
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name in MARKS:
                    listing.marks.append(entry.path)
                elif entry.name not in SKIPPED and entry.is_dir(follow_symlinks=False):
                    listing.folders.append(entry.path)
        if os.path.join(folder, "pyvenv.cfg") in listing.marks:
            listing.folders.clear()
        return listing

    def _start_watching(self) -> None:
        with suppress(OSError):
            if sees_all_changes(self._root):
                self._inotify = Inotify()
                self._release = weakref.finalize(self, self._inotify.close)

    def _stop_watching(self) -> None:
        if self._inotify:
            self._inotify = None
            self._release()

    def _watch(self, folder: str) -> None:
        try:
            if self._inotify:
                self._inotify.add(folder, names_only=True)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.ENOMEM):
                raise
            self._stop_watching()
