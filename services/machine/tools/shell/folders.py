"""Each key's working folder. It outlasts the daemon, or a command would silently run elsewhere after a restart."""

from contextlib import suppress
from pathlib import Path

import msgspec

from services.lib.config.home import write_private
from services.lib.tools import Failed

VERSION = 1
MAX_KEYS = 1000


class Saved(msgspec.Struct):
    version: int
    folders: dict[str, tuple[str, str]] = {}  # by key: the first root at that time, and the folder


class Folders:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._saved = Saved(VERSION)
        with suppress(OSError, msgspec.DecodeError):
            self._saved = msgspec.json.decode(path.read_bytes(), type=Saved)
        if self._saved.version > VERSION:
            raise Failed(f"{path} has format {self._saved.version}, from a newer Hawser. Update Hawser here.")

    def get(self, key: str, start: str) -> str:
        root, folder = self._saved.folders.get(key, (start, start))
        return folder if root == start else start

    def set(self, key: str, start: str, folder: str) -> None:
        if folder != self.get(key, start):
            folders = self._saved.folders
            folders.pop(key, None)
            folders[key] = start, folder
            if len(folders) > MAX_KEYS:
                del folders[next(iter(folders))]
            with suppress(OSError):
                write_private(self._path, msgspec.json.encode(self._saved))
