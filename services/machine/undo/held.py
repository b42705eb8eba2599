"""Keeps what is too large to copy: a file by a reflink or a hard link, and a deleted folder by moving it here.

A hard link saves a file from deletion and replacement. A write in place spoils it, which its size or time then shows.
"""

import os
import secrets
import shutil
import sqlite3
import stat
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from services.machine.fs.ignores import is_git_object
from services.machine.fs.inodes import reflink
from services.machine.fs.operations import set_metadata, write_chunks
from services.machine.fs.paths import is_within
from services.machine.fs.platforms import Folder, attributes_of, open_reader
from services.machine.fs.states import CHUNK, IMMUTABLE, State, state_at

FOLDER = "undo-files"
GRACE_SEC = 86400
"""What a change removed is kept this long even over the store's limit. It takes no more room than it did before."""
LOW_DISK_BYTES = 1 << 30
SWEEP_SEC = 60
_LINK, _CLONE, _TREE, _GONE = "link-", "clone-", "tree-", "gone-"


class HeldFiles:
    """The table `held` has each name, with the time at which a change last needed it, or 0 if none did."""

    def __init__(self, db: sqlite3.Connection, home: Path) -> None:
        self._db = db
        self._folder = os.path.join(os.path.realpath(home), FOLDER)
        self._live: Collection[str] | None = None
        self._without_reflinks: set[int] = set()  # by device
        self._sweep_at = 0.0
        with suppress(FileNotFoundError):  # A crash can leave one that the table lacks.
            names = os.listdir(self._folder)
            db.executemany("INSERT OR IGNORE INTO held VALUES (?, ?)", [(name, time.time()) for name in names])

    def path(self, name: str) -> str:
        return os.path.join(self._folder, name)

    def contains(self, path: str) -> bool:
        return is_within(path, self._folder)

    def name_of(self, path: str) -> str:
        return path[len(self._folder) + 1 :]

    def is_safe(self, state: State) -> bool:
        """Says whether the file outlasts a write in place."""
        return state.held.startswith(_CLONE) or state.modified == IMMUTABLE

    def links_to(self, found: os.stat_result) -> int:
        """Returns how many of a file's hard links are the store's."""
        try:
            return int(os.path.samestat(found, os.lstat(self.path(f"{_LINK}{found.st_ino}"))))
        except OSError:
            return 0

    def hold(self, path: str, state: State) -> State:
        """Returns the state with `held` set, or as it was if the disk can't do that."""
        with suppress(OSError), open_reader(path) as file:
            found = os.fstat(file.fileno())
            if stat.S_ISREG(found.st_mode):
                os.makedirs(self._folder, 0o700, exist_ok=True)
                name = self._clone(file.fileno(), found) or self._link(path, found)
                self._db.execute("INSERT OR IGNORE INTO held VALUES (?, 0)", (name,))
                modified = IMMUTABLE if is_git_object(path) else found.st_mtime_ns
                attributes = attributes_of(file.fileno())
                return replace(state, size=found.st_size, modified=modified, attributes=attributes, held=name)
        return state

    def _clone(self, descriptor: int, found: os.stat_result) -> str:
        if found.st_dev in self._without_reflinks:
            return ""
        name = f"{_CLONE}{found.st_dev}-{found.st_ino}-{found.st_size}-{found.st_mtime_ns}"
        if os.path.lexists(self.path(name)):
            return name
        draft = self.path(f"{_GONE}draft")
        try:
            with open(draft, "wb") as file:
                reflink(descriptor, file.fileno())
            os.utime(draft, ns=(found.st_mtime_ns, found.st_mtime_ns))
            os.rename(draft, self.path(name))
        except OSError:
            self._without_reflinks.add(found.st_dev)
            os.unlink(draft)
            return ""
        return name

    def copy(self, descriptor: int, state: State) -> State:
        """Works like `hold` for an open file that has lost its name, if the disk has room."""
        found = os.fstat(descriptor)
        name = f"{_CLONE}{secrets.token_hex(8)}"
        with suppress(OSError):
            os.makedirs(self._folder, 0o700, exist_ok=True)
            has_room = shutil.disk_usage(self._folder).free > found.st_size + LOW_DISK_BYTES
            is_unchanged = (found.st_size, found.st_mtime_ns) == (state.size, state.modified)
            if has_room and (is_unchanged or not found.st_nlink):
                with open(descriptor, "rb", closefd=False) as file, open(self.path(name), "xb") as copy:
                    file.seek(0)
                    shutil.copyfileobj(file, copy, CHUNK)
                os.utime(self.path(name), ns=(found.st_mtime_ns, found.st_mtime_ns))
                return replace(state, attributes=attributes_of(descriptor), held=name)
        return state

    def _link(self, path: str, found: os.stat_result) -> str:
        name = f"{_LINK}{found.st_ino}"
        if not self.links_to(found):
            with Folder(os.path.dirname(path)) as folder:
                source = folder.at(os.path.basename(path))
                os.link(source, self.path(name), src_dir_fd=folder.fd, follow_symlinks=False)
            if not self.links_to(found):
                os.unlink(self.path(name))
                raise FileNotFoundError(path)
        return name

    def place_for_tree(self, path: str, size: int) -> str:
        """Returns where a folder can be moved to, or "" if it lies on another disk."""
        os.makedirs(self._folder, 0o700, exist_ok=True)
        # Two mounts of one disk have the same number. Linux refuses a rename between them before it looks for the name.
        try:
            os.rename(os.path.join(os.path.dirname(path), secrets.token_hex(16)), self.path(f"{_GONE}probe"))
        except FileNotFoundError:
            if os.lstat(path).st_dev == os.stat(self._folder).st_dev:
                return self.path(f"{_TREE}{secrets.token_hex(8)}-{size}")
        except OSError:
            pass
        return ""

    def has(self, state: State) -> bool:
        try:
            found = os.lstat(self.path(state.held))
        except OSError:
            return False
        return found.st_size == state.size and state.modified in (found.st_mtime_ns, IMMUTABLE)

    def last_version(self, state: State) -> State | None:
        """Returns what is left of a file that was written to after it was held, if anything is."""
        found = state_at(self.path(state.held)) if state.held else None
        return replace(state, size=found.size, modified=found.modified) if found and found.size else None

    def content(self, state: State) -> Iterator[bytes]:
        with open_reader(self.path(state.held)) as file:
            yield from iter(partial(file.read, CHUNK), b"")

    def restore(self, folder: Folder, name: str, state: State) -> None:
        """Makes a new file of this name. One that still has a name elsewhere is copied, so that the two stay apart."""
        path = self.path(state.held)
        found = os.lstat(path)
        with suppress(OSError):
            if state.held.startswith(_LINK) and found.st_nlink == 1:
                with open_reader(path) as file:
                    set_metadata(file.fileno(), state)
                os.link(path, folder.at(name), dst_dir_fd=folder.fd)
                return
        try:
            with open_reader(path) as file, open(folder.open_to_write(name, os.O_CREAT), "wb") as copy:
                reflink(file.fileno(), copy.fileno())
                set_metadata(copy.fileno(), state)
        except OSError:
            os.unlink(folder.at(name), dir_fd=folder.fd)
            write_chunks(self.content(state), folder, name, state)
        os.utime(folder.at(name), ns=(found.st_mtime_ns, found.st_mtime_ns), dir_fd=folder.fd)

    def need(self, names: Collection[str], promised: bool) -> None:
        """Says that a change could not be undone without these. On a low disk only a promised undo gets its grace."""
        if names:
            needed = time.time() - (0 if promised or not self.is_disk_low() else GRACE_SEC)
            self._db.executemany("REPLACE INTO held VALUES (?, ?)", [(name, needed) for name in names])
            self._sweep_at = 0

    def is_disk_low(self) -> bool:
        disk = shutil.disk_usage(os.path.dirname(self._folder))
        return disk.free < min(LOW_DISK_BYTES, disk.total // 16)

    def set_live(self, names: Collection[str]) -> None:
        """Says which ones the checkpoints have. Those share their blocks with a file in a root, and cost nothing."""
        if names != self._live:
            self._live = names
            self._sweep_at = 0

    def may_have_orphans(self, roots_changed: bool) -> bool:
        """Says whether a file that a checkpoint holds may have left its root, so that it now takes room."""
        return any(self._cost(name) if name.startswith(_LINK) else roots_changed for name in self._live or ())

    def sweep(self, room: int, oldest: float) -> None:
        """Lets go of what nothing needs, and of what does not fit in `room`, the oldest first."""
        if time.monotonic() < self._sweep_at or not os.path.isdir(self._folder):
            return
        self._sweep_at = time.monotonic() + SWEEP_SEC
        is_low = self.is_disk_low()
        times = dict.fromkeys(os.listdir(self._folder), 0.0) | dict(self._db.execute("SELECT * FROM held"))
        for name, needed in sorted(times.items(), key=lambda each: -each[1]):
            # On a full disk no checkpoint can be saved, so it may still name a file that was deleted to make room.
            if name in (self._live or ()) and not (is_low and name.startswith(_LINK) and self._cost(name)):
                continue
            cost = self._cost(name)
            if self._live is None and not (needed or cost):  # The checkpoints are not yet read, and may have it.
                continue
            in_grace = needed > time.time() - GRACE_SEC
            if needed < oldest or name.startswith(_GONE) or (cost > max(room, 0) and not in_grace):
                self._remove(name)
            elif cost <= room:
                room -= cost
        self._db.commit()

    def _cost(self, name: str) -> int:
        try:
            found = os.lstat(self.path(name))
        except OSError:
            return 0
        if name.startswith(_TREE):
            return int(name.rpartition("-")[2])
        return found.st_size if found.st_nlink == 1 else 0

    def _remove(self, name: str) -> None:
        self._db.execute("DELETE FROM held WHERE name = ?", (name,))
        with suppress(OSError):
            if os.path.isdir(self.path(name)):  # This can take long, and nothing may find it half gone.
                gone = self.path(f"{_GONE}{secrets.token_hex(8)}")
                os.rename(self.path(name), gone)
                threading.Thread(target=shutil.rmtree, args=(gone, True), daemon=True).start()
            else:
                os.unlink(self.path(name))
