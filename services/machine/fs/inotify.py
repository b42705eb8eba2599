"""Linux's file notifications. An event is queued before the call that caused it returns, so none is late."""

import ctypes
import os
import re
import struct
import sys

if sys.platform == "linux":
    import fcntl
    import termios

_WRITTEN = 0x2 | 0x8  # modified; closed after writing, which is all that a mapped file reports
_ATTRIBUTES = 0x4
CLOSED_AFTER_READING = 0x10
NAMES = 0x40 | 0x80 | 0x100 | 0x200  # moved out, moved in, created, deleted
_ITSELF = 0x400 | 0x800  # deleted, moved
_REAL_FOLDER_ONLY = 0x1000000 | 0x2000000 | 0x4000000
SAVED = 0x8 | 0x80  # closed after writing, moved in
_OVERFLOW = 0x4000
_WATCH_ENDED = 0x8000
_HEAD = struct.Struct("iIII")
_SHARED_DISK = re.compile("nfs|cifs|smb|9p|fuse|virtiofs|vboxsf|ceph|afs|drvfs|lustre|fakeowner")


def sees_all_changes(folder: str) -> bool:
    """inotify misses changes on a disk that another computer, or a container's host, writes to as well."""
    if sys.platform != "linux":
        return False
    import psutil

    mounts = {each.mountpoint.rstrip("/") + "/": each.fstype for each in psutil.disk_partitions(all=True)}
    holder = max((point for point in mounts if f"{folder}/".startswith(point)), key=len, default="")
    kinds = [kind for point, kind in mounts.items() if point == holder or point.startswith(f"{folder}/")]
    return not any(map(_SHARED_DISK.match, kinds))


class Inotify:
    """Raises `OSError` where the system's limits on watchers are reached."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._fd = self._checked(self._libc.inotify_init1(0o2004000))  # non-blocking, closed on exec
        self._folders: dict[int, str] = {}

    def add(self, folder: str, names_only: bool = False) -> None:
        """Watches one folder's entries. Do it before looking at them."""
        mask = NAMES | _REAL_FOLDER_ONLY | (0 if names_only else _WRITTEN | _ATTRIBUTES | _ITSELF)
        self.add_for(folder, mask)

    def add_for(self, folder: str, mask: int) -> None:
        self._folders[self._checked(self._libc.inotify_add_watch(self._fd, os.fsencode(folder), mask))] = folder

    def pending(self) -> bool:
        return self._queued() > 0

    def events(self) -> list[tuple[str, str, int]] | None:
        """Returns each event's folder, name and mask, or None if some were lost. No name means the folder itself."""
        # One read takes what is queued now, so a busy writer can't keep this going.
        size = self._queued()
        data = os.read(self._fd, size) if size else b""
        events = []
        lost = False
        at = 0
        while at < len(data):
            watch, mask, _, length = _HEAD.unpack_from(data, at)
            at += _HEAD.size + length
            lost |= bool(mask & _OVERFLOW)
            if folder := self._folders.get(watch):
                events.append((folder, os.fsdecode(data[at - length : at].rstrip(b"\0")), mask))
            if mask & _WATCH_ENDED:
                self._folders.pop(watch, None)
        return None if lost else events

    def close(self) -> None:
        os.close(self._fd)

    def _queued(self) -> int:
        size = ctypes.c_int()
        if sys.platform == "linux":
            fcntl.ioctl(self._fd, termios.FIONREAD, size)
        return size.value

    @staticmethod
    def _checked(result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result
