"""Which names came and went in a tree. The kernel queues each as it happens, so a read misses none."""

import ctypes
import os
import struct
import sys
from typing import NamedTuple

assert sys.platform == "linux"

MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
OVERFLOW, IGNORED, ONLY_FOLDER, NO_FOLLOW, IS_FOLDER = 0x4000, 0x8000, 0x1000000, 0x2000000, 0x40000000
EVENT = struct.Struct("iIII")


class Change(NamedTuple):
    watch: int
    name: str
    folder: bool
    moved: bool


class Inotify:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self.folders: dict[int, str] = {}
        self.is_complete = self._descriptor >= 0
        """False once the system has refused a watch."""

    def watch(self, folder: str) -> None:
        wanted = MOVED_FROM | MOVED_TO | CREATE | DELETE | ONLY_FOLDER | NO_FOLLOW
        if (watch := self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), wanted)) >= 0:
            self.folders[watch] = folder
        elif os.access(folder, os.R_OK) and os.path.isdir(folder):
            self.is_complete = False

    def changes(self) -> list[Change] | None:
        """Since the last call. None if some may be missing."""
        found: list[Change] = []
        complete = self.is_complete
        while self.is_complete:
            try:
                data, at = os.read(self._descriptor, 1 << 16), 0
            except BlockingIOError:
                break
            while at < len(data):
                watch, mask, _, length = EVENT.unpack_from(data, at)
                at += EVENT.size + length
                complete &= not mask & OVERFLOW
                if mask & IGNORED:
                    self.folders.pop(watch, None)
                elif length:
                    name = os.fsdecode(data[at - length : at].rstrip(b"\0"))
                    found.append(Change(watch, name, bool(mask & IS_FOLDER), bool(mask & (MOVED_FROM | MOVED_TO))))
        return found if complete else None

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
