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
from typing import TypeVar

from services.lib.tools import Failed, Invalid
from services.lib.tools.call import digest
from services.machine.fs.errors import explained, size_text
from services.machine.tools.context import Machine
from services.machine.tools.transfer.sending import check_size
from services.machine.undo.store import SPARE_BYTES

T = TypeVar("T")

KEPT_SEC = 86_400
KEPT_PER_KEY = 8


class Draft:
    def __init__(self, path: Path, size: int, sha256: str) -> None:
        self.path, self._size, self.sha256 = path, size, sha256
        self._hash, self._hashed = hashlib.sha256(), 0
        self.lock = asyncio.Lock()

    @property
    def offset(self) -> int:
        return self.path.stat().st_size

    def prepare(self) -> None:
        self.path.touch()
        if not self.offset:  # Also after an equal file was landed from this very draft.
            self._hash, self._hashed = hashlib.sha256(), 0
        if (missing := self._size - self.offset) and missing + SPARE_BYTES > shutil.disk_usage(self.path).free:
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
        if self._hash.hexdigest() != self.sha256:
            self.path.unlink()
            raise Failed("What arrived does not match the file's hash, so nothing was saved. Try again.")


class Drafts:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._folder = machine, machine.home / "transfers"
        self._open: weakref.WeakValueDictionary[Path, Draft] = weakref.WeakValueDictionary()

    @asynccontextmanager
    async def of(self, key: str, size: int, sha256: str) -> AsyncIterator[Draft]:
        """The same key sending the same content goes on where it left off."""
        if size < 0 or not re.fullmatch("[0-9a-f]{64}", sha256):
            raise Invalid("A file is named by its size and its sha256, as 64 lower-case hex digits.")
        check_size(self._machine, size)
        path = self._folder / f"{digest(key)}.{size}.{sha256}"
        draft = self._open.setdefault(path, Draft(path, size, sha256))
        async with draft.lock:
            with explained("The received file"):
                self._folder.mkdir(exist_ok=True)
                if not path.exists():
                    self.tidy(digest(key))
                draft.prepare()
                try:
                    yield draft
                except OSError:  # Most likely a full disk, which must not stay full.
                    path.unlink(missing_ok=True)
                    raise

    def tidy(self, owner: str = "") -> None:
        """Removes what was given up, and the oldest of an owner that has too many."""
        with suppress(OSError):
            idle = sorted((path.stat().st_mtime, path) for path in self._folder.iterdir() if path not in self._open)
            surplus = [path for _, path in idle if path.name.startswith(f"{owner}.")][:-KEPT_PER_KEY]
            for path in {*surplus, *(path for when, path in idle if time.time() - when > KEPT_SEC)}:
                path.unlink()


async def to_the_end[T](work: Callable[[], T]) -> T:
    """Runs on a thread. Even when cancelled it returns only afterwards, so that a draft has one writer at a time."""
    running = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.gather(running, return_exceptions=True)
        raise
