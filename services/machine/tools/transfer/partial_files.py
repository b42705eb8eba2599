"""Files that are still arriving. They wait under the home, out of every agent's reach, until they are whole."""

import asyncio
import hashlib
import os
import re
import shutil
import sys
import time
import weakref
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from services.lib.tools import Failed, Invalid, digest
from services.machine.fs.errors import explained, size_text
from services.machine.tools.context import Machine
from services.machine.tools.transfer.sending import check_size
from services.machine.undo.history import uninterrupted
from services.machine.undo.store import SPARE_BYTES

KEPT_SEC = 86_400
EXPIRE_EVERY_SEC = 3600
KEPT_PER_KEY = 8


class PartialFile:
    def __init__(self, path: Path, size: int, sha256: str) -> None:
        self.path = path
        self.lock = asyncio.Lock()
        self._size = size
        self._sha256 = sha256
        self._hash = hashlib.sha256()
        self._hashed = 0

    @property
    def offset(self) -> int:
        return self.path.stat().st_size

    def prepare(self) -> None:
        self.path.touch()
        if not self.offset:  # It is also empty after an equal file was moved from here to its place.
            self._hash = hashlib.sha256()
            self._hashed = 0
        missing = self._size - self.offset
        if missing and missing + SPARE_BYTES > shutil.disk_usage(self.path).free:
            self.path.unlink()
            raise Failed(f"The receiving disk has no room for {size_text(self._size)}. Free some, then try again.")

    def append(self, data: bytes | memoryview) -> None:
        with self.path.open("ab") as file:
            start = file.tell()
            file.write(data)
            if sys.platform == "linux":  # This starts the write to disk now, and leaves little for the final sync.
                os.posix_fadvise(file.fileno(), start, len(data), os.POSIX_FADV_DONTNEED)
        if start == self._hashed:
            self._hash.update(data)
            self._hashed += len(data)

    def verify(self) -> None:
        if self.offset < self._size:
            raise Invalid(f"Only {self.offset} of {self._size} bytes have arrived. Send the rest.")
        if self._hashed != self.offset:  # It was begun earlier.
            with self.path.open("rb") as file:
                self._hash = hashlib.file_digest(file, hashlib.sha256)
        if self._hash.hexdigest() != self._sha256:
            self.path.unlink()
            raise Failed("What arrived does not match the file's hash, so nothing was saved. Try again.")


class PartialFiles:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._folder = machine.home / "transfers"
        self._open: weakref.WeakValueDictionary[Path, PartialFile] = weakref.WeakValueDictionary()

    @asynccontextmanager
    async def of(self, key: str, size: int, sha256: str) -> AsyncIterator[PartialFile]:
        """The same key sending the same content goes on where it left off."""
        if size < 0 or not re.fullmatch("[0-9a-f]{64}", sha256):
            raise Invalid("A file is named by its size and its sha256, as 64 lower-case hex digits.")
        check_size(self._machine, size)
        path = self._folder / f"{digest(key)}.{size}.{sha256}"
        part = self._open.setdefault(path, PartialFile(path, size, sha256))
        async with part.lock:
            with explained("The received file"):
                self._folder.mkdir(exist_ok=True)
                if not path.exists():
                    self.remove_stale(digest(key))
                part.prepare()
                try:
                    yield part
                except OSError:  # The disk is most likely full, and must not stay so.
                    path.unlink(missing_ok=True)
                    raise

    async def expire_forever(self) -> None:
        while True:
            self.remove_stale()
            await asyncio.sleep(EXPIRE_EVERY_SEC)

    def remove_stale(self, owner: str = "") -> None:
        """Removes what was given up, and the oldest of an owner that has too many."""
        with suppress(OSError):
            idle = sorted((path.stat().st_mtime, path) for path in self._folder.iterdir() if path not in self._open)
            surplus = [path for _, path in idle if path.name.startswith(f"{owner}.")][:-KEPT_PER_KEY]
            for path in {*surplus, *(path for when, path in idle if time.time() - when > KEPT_SEC)}:
                path.unlink()


async def run_in_thread(work: Callable[[], None]) -> None:
    """Even when cancelled it waits for the thread, so that a file has one writer at a time."""
    await uninterrupted(asyncio.get_running_loop().run_in_executor(None, work))
