"""The paths that one command set out to change, as its sandbox reports them.

The sandbox appends a record before it lets each call go on: one letter for its kind, a real path and a NUL.
"""

import os
import sys
import threading
from collections import Counter

from services.machine.fs.inodes import file_in_memory
from services.machine.fs.paths import is_among

STARTED, LOST = "+", "?"  # These two have no path.
OPENED, MOVED, NAMED = "w", "m", "n"


class WriteLog:
    """Any thread may read it. Call `refresh` after looking at the disk, so that it has all that was seen there."""

    def __init__(self) -> None:
        self.paths: list[str] = []  # It only grows, so a reader can go on from where it stopped.
        self.saves: Counter[str] = Counter()  # how often each path was opened for writing, or was one end of a rename
        self._named: set[str] = set()
        self._moved: set[str] = set()
        self._marks: set[str] = set()
        self._descriptor: int | None = None
        self._read = 0
        self._lock = threading.Lock()

    @property
    def is_complete(self) -> bool:
        """Says whether what it does not name is somebody else's doing."""
        return self._marks == {STARTED}

    def names(self, path: str) -> bool:
        return path in self._named or is_among(path, self._moved)

    def add(self, kind: str, path: str = "") -> None:
        if not path:
            self._marks.add(kind)
            return
        self.paths.append(path)
        self._named.add(path)
        if kind != NAMED:
            self.saves[path] += 1
        if kind == MOVED:
            self._moved.add(path)

    def open(self) -> int:
        """Returns the descriptor that the sandbox appends to. It stays open until `close`."""
        self._descriptor = file_in_memory()
        return self._descriptor

    def refresh(self) -> None:
        with self._lock:
            if self._descriptor is not None and sys.platform == "linux":
                data = os.pread(self._descriptor, os.fstat(self._descriptor).st_size - self._read, self._read)
                whole = data[: data.rfind(0) + 1]
                self._read += len(whole)
                for record in os.fsdecode(whole).split("\0")[:-1]:
                    self.add(record[0], record[1:])

    def close(self) -> None:
        self.refresh()
        with self._lock:
            if self._descriptor is not None:
                os.close(self._descriptor)
            self._descriptor = None
