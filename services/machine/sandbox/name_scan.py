"""Finds certain names in a tree, outside its installed packages, and follows them as they come and go."""

import asyncio
import errno
import os
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from services.machine.fs.inotify import Inotify, sees_all_changes

MAX_FOLDERS = 10_000
SKIPPED = (".git", "node_modules", "site-packages", "__pycache__")
IS_FOLDER = 0x40000000  # in an event's mask


def stamp(path: str) -> object:
    """It differs once the file or folder has changed."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


@dataclass
class _Listing:
    inode: int
    stamp: object
    folders: list[str] = field(default_factory=list)
    found: list[str] = field(default_factory=list)


class NameScan:
    """Folders near the top come first, so a huge tree loses only its deepest names."""

    def __init__(self, tree: str, wanted: Callable[[str, bool], bool]) -> None:
        """`wanted` gets a path, and whether it is a folder."""
        self._tree = tree
        self._wanted = wanted
        self._listings: dict[str, _Listing] = {}
        self._outdated: set[str] = set()
        self._found: list[str] = []
        self._lock = asyncio.Lock()
        self._updating: asyncio.Future[None] | None = None
        self._inotify: Inotify | None = None  # Without one, each folder's stamp is compared.

    @property
    def is_cut_short(self) -> bool:
        return len(self._listings) >= MAX_FOLDERS

    async def found(self) -> list[str]:
        async with self._lock:
            await self._finish_update()  # The thread of a cancelled caller goes on.
            if not self._is_current():
                self._updating = asyncio.get_running_loop().run_in_executor(None, self._update)
                await self._finish_update()
            return self._found

    async def _finish_update(self) -> None:
        if updating := self._updating:
            await asyncio.wait([updating])
            self._updating = None
            updating.result()

    def _is_current(self) -> bool:
        if not self._inotify:
            return False
        events = self._inotify.events()
        if events is None:
            self._outdated.update(self._listings)
        for folder, name, mask in events or ():
            path = os.path.join(folder, name)
            if mask & IS_FOLDER and name not in SKIPPED:
                self._outdated |= {folder, path}
            elif not name or self._wanted(path, False):
                self._outdated.add(folder)
        return not self._outdated

    def _update(self) -> None:
        outdated, self._outdated = self._outdated, set()
        if not self._listings:
            self._start_watching()
        listings: dict[str, _Listing] = {}
        ahead = deque([(self._tree, False)])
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
        self._found = [*listing.found for listing in listings.values()]
        if not listings:  # The tree is gone, so nothing would report its return.
            self._stop_watching()

    def _list(self, folder: str) -> _Listing:
        self._watch(folder)
        listing = _Listing(os.lstat(folder).st_ino, stamp(folder))
        with os.scandir(folder) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                if self._wanted(entry.path, is_folder):
                    listing.found.append(entry.path)
                elif is_folder and entry.name not in SKIPPED:
                    listing.folders.append(entry.path)
        return listing

    def _start_watching(self) -> None:
        with suppress(OSError):
            if sees_all_changes(self._tree):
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
