"""Linux's file notifications. An event is queued before the call that caused it returns, so none is late."""

import ctypes
import os
import select
import struct
import sys
from collections.abc import Iterator

_WRITTEN = 0x2 | 0x8  # modified; closed after writing, which is all that a mapped file reports
_ATTRIBUTES = 0x4
_NAMES = 0x40 | 0x80 | 0x100 | 0x200  # moved out, moved in, created, deleted
_ITSELF = 0x400 | 0x800  # deleted, moved
_REAL_FOLDER_ONLY = 0x1000000 | 0x2000000 | 0x4000000
_OVERFLOW, _WATCH_ENDED = 0x4000, 0x8000
_HEAD = struct.Struct("iIII")
_SHARED_DISKS = (
    "nfs",
    "cifs",
    "smb",
    "9p",
    "fuse",
    "virtiofs",
    "vboxsf",
    "ceph",
    "afs",
    "drvfs",
    "lustre",
    "fakeowner",
)


def sees_all_changes(folder: str) -> bool:
    """Not on a disk that another computer, or a container's host, writes to as well."""
    if sys.platform != "linux":
        return False
    else:  # noqa: RET505
        import psutil

        mounts = {each.mountpoint.rstrip("/") + "/": each.fstype for each in psutil.disk_partitions(all=True)}
        holder = max((point for point in mounts if f"{folder}/".startswith(point)), key=len, default="")
        kinds = [kind for point, kind in mounts.items() if point == holder or point.startswith(f"{folder}/")]
        return not any(kind.startswith(_SHARED_DISKS) for kind in kinds)


class Inotify:
    """Raises `OSError` where the system's limits on watchers are reached."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._fd = self._checked(self._libc.inotify_init1(0o2004000))  # non-blocking, closed on exec
        self._folders: dict[int, str] = {}
        if sys.platform != "win32":
            self._poll = select.poll()
            self._poll.register(self._fd, select.POLLIN)

    def add(self, folder: str, names_only: bool = False) -> None:
        """Watches one folder's entries. Do it before looking at them."""
        mask = _NAMES | _REAL_FOLDER_ONLY | (0 if names_only else _WRITTEN | _ATTRIBUTES | _ITSELF)
        self._folders[self._checked(self._libc.inotify_add_watch(self._fd, os.fsencode(folder), mask))] = folder

    def pending(self) -> bool:
        return sys.platform != "win32" and bool(self._poll.poll(0))

    def drain(self) -> set[tuple[str, str]] | None:
        """Each folder and name that changed (no name: the folder itself). None if some were lost."""
        events = self.events()
        return None if events is None else {(folder, name) for folder, name, _ in events}

    def events(self) -> list[tuple[str, str, int]] | None:
        """The same in their order, each with its mask."""
        changed, lost = [], False
        for watch, mask, name in self._queued_events():
            lost = lost or bool(mask & _OVERFLOW)
            if folder := self._folders.pop(watch, "") if mask & _WATCH_ENDED else self._folders.get(watch):
                changed.append((folder, name, mask))
        return None if lost else changed

    def close(self) -> None:
        os.close(self._fd)

    def _queued_events(self) -> Iterator[tuple[int, int, str]]:
        # One read takes what is queued now, so a busy writer can't keep this going.
        data, at = os.read(self._fd, self._queued()) if self.pending() else b"", 0
        while at < len(data):
            watch, mask, _, length = _HEAD.unpack_from(data, at)
            at += _HEAD.size + length
            yield watch, mask, os.fsdecode(data[at - length : at].rstrip(b"\0"))

    def _queued(self) -> int:
        size = ctypes.c_int()
        if sys.platform != "win32":
            import fcntl
            import termios

            fcntl.ioctl(self._fd, termios.FIONREAD, size)
        return size.value

    @staticmethod
    def _checked(result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result
