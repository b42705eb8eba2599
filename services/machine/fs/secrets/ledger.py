"""Remembers what is known about secrets, so that no move, ignore rule or commit makes one forgotten."""

import logging
import os
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from services.lib.config.home import write_private
from services.machine.fs.secrets.repository import blob_ids

log = logging.getLogger(__name__)

MAX_WRITTEN = 20_000
_EMPTY = blob_ids(b"")


class _Saved(msgspec.Struct):
    files: dict[tuple[int, bytes], bytes] = {}  # by inode and name, the path at which each became a secret
    paths: dict[bytes, bytes] = {}  # the same, by each path at which it was seen
    versions: set[str] = set()  # the blob ids of all that those files have held
    withheld: dict[str, bytes] = {}  # the blobs that git stored uncommitted, and the path of each one's file
    packs: dict[str, dict[str, tuple[int, int]]] = {}  # by a pack's name, where each withheld blob lies in it
    written: dict[str, None] = {}  # the blob ids of what agents wrote, oldest first


class Ledger:
    """Any thread may use it. Without a file, it forgets at the end of the process."""

    def __init__(self, file: Path | None = None) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._is_saved = True
        self._saved = _Saved()
        with suppress(OSError, msgspec.DecodeError):
            if file:
                self._saved = msgspec.msgpack.decode(file.read_bytes(), type=_Saved)
        self.moved = {os.fsdecode(now): os.fsdecode(first) for now, first in self._saved.paths.items() if now != first}
        """These secrets have been seen at another path than their first."""
        self._objects = {blob[2:]: blob for blob in self._saved.withheld}  # by the name of each one's loose file
        self.names = {*(os.fsdecode(name) for _, name in self._saved.files), *self._objects, *self._saved.packs}
        """A file with another name is not in the ledger."""

    def origin(self, path: str, inode: int = 0) -> str:
        """Returns the path at which this file became a secret, or "". An editor may have given it a new inode."""
        name = os.path.basename(path)
        if name not in self.names:
            return ""
        first = self._saved.files.get((inode, os.fsencode(name))) or self._saved.paths.get(os.fsencode(path), b"")
        return os.fsdecode(first)

    def add_secret(self, path: str, inode: int, origin: str, blob: str = "") -> None:
        name = os.path.basename(path)
        saved = self._saved
        with self._lock:
            before = len(saved.files), len(saved.paths), len(saved.versions)
            saved.files.setdefault((inode, os.fsencode(name)), os.fsencode(origin))
            saved.paths.setdefault(os.fsencode(path), os.fsencode(origin))
            saved.versions.update([blob] if blob else [])
            self._is_saved &= before == (len(saved.files), len(saved.paths), len(saved.versions))
            self.names.add(name)
            if origin != path:
                self.moved[path] = origin

    def add_alias(self, name: str, alias: str) -> None:
        """Makes each secret that has the one name a secret under the other too."""
        with self._lock:
            files = self._saved.files
            for (inode, known), origin in list(files.items()) if name != alias else ():
                if known == os.fsencode(name):
                    files.setdefault((inode, os.fsencode(alias)), origin)
                    self.names.add(alias)
                    self._is_saved = False

    def withhold(self, blob: str, path: str) -> None:
        if blob in _EMPTY:
            return
        with self._lock:
            self._is_saved &= blob in self._saved.withheld
            self._saved.withheld.setdefault(blob, os.fsencode(path))
            self._objects[blob[2:]] = blob
            self.names.add(blob[2:])

    def withheld(self) -> list[str]:
        return list(self._saved.withheld)

    def object_of(self, path: str) -> str:
        """If this is git's file for a withheld blob, wherever it lies, returns the path that the blob came from."""
        return self.withheld_for(self._objects.get(os.path.basename(path), ""))

    def add_packed(self, pack: str, blob: str, span: tuple[int, int]) -> None:
        with self._lock:
            known = self._saved.packs.get(pack, {})
            self._is_saved &= blob in known
            self._saved.packs[pack] = {blob: span} | known
            self.names.add(pack)

    def packed_in(self, path: str) -> dict[str, tuple[int, int]]:
        return self._saved.packs.get(os.path.basename(path), {})

    def withheld_for(self, blob: str) -> str:
        """Returns the file whose uncommitted content it is, or ""."""
        return os.fsdecode(self._saved.withheld.get(blob, b""))

    def add_written(self, blob: str) -> None:
        """What has been a secret never counts as written: a command can name a file that it fails to write."""
        if blob in self._saved.versions:
            return
        with self._lock:
            written = self._saved.written
            self._is_saved &= blob in written
            written[blob] = None
            if len(written) > MAX_WRITTEN:
                del written[next(iter(written))]

    def add_stored(self, blob: str) -> None:
        """A command has stored this blob in git, from a file that it may read, so it has the content anyway."""
        if blob in self._saved.versions and blob not in self._saved.withheld:
            with self._lock:
                self._saved.versions.discard(blob)
            self.add_written(blob)

    def is_written(self, blob: str) -> bool:
        return blob in self._saved.written

    def save(self) -> None:
        if self._is_saved or not self._file:
            return
        with self._lock:
            try:
                write_private(self._file, msgspec.msgpack.encode(self._saved))
                self._is_saved = True
            except OSError as error:
                log.warning("The list of secret files could not be saved: %s", error)


@cache
def ledger_in(home: str) -> Ledger:
    """`home` is Hawser's."""
    return Ledger(Path(home, "secret-files-1"))
