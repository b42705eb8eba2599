"""Remembers each file as a key last saw it, so that the key does not overwrite a change that it knows nothing of."""

import threading
from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from services.machine.fs.updates import Stamp

MAX_FILES = 20_000
MAX_CONTENT = 1 << 20
MAX_CONTENTS = 16 << 20


class Version(NamedTuple):
    stamp: Stamp | None
    digest: int | None  # None if the file was not read whole

    @classmethod
    def of(cls, stamp: Stamp | None, data: bytes | None) -> Version:
        return cls(stamp, None if data is None else hash(data))

    def matches(self, other: Version) -> bool:
        return self.stamp == other.stamp if None in (self.digest, other.digest) else self.digest == other.digest


class LastRead:
    """The newest contents are kept as well, to show what changed. Any thread may use it."""

    def __init__(self) -> None:
        self._versions: OrderedDict[tuple[str, str], Version] = OrderedDict()
        self._contents: OrderedDict[tuple[str, str], bytes] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def note(self, key: str, real: str, stamp: Stamp | None, data: bytes | None) -> None:
        slot = key, real
        with self._lock:
            self._drop(slot)
            self._versions[slot] = Version.of(stamp, data)
            if data is not None and len(data) <= MAX_CONTENT:
                self._contents[slot] = data
                self._size += len(data)
            if len(self._versions) > MAX_FILES:
                self._drop(next(iter(self._versions)))
            while self._size > MAX_CONTENTS:
                self._size -= len(self._contents.popitem(last=False)[1])

    def is_outdated(self, key: str, real: str, stamp: Stamp | None, data: bytes | None) -> bool:
        """A file that the key never saw is not."""
        seen = self._versions.get((key, real))
        return seen is not None and not seen.matches(Version.of(stamp, data))

    def content(self, key: str, real: str) -> bytes | None:
        return self._contents.get((key, real))

    def forget(self, key: str, paths: Iterable[str]) -> None:
        with self._lock:
            for real in paths:
                self._drop((key, real))

    def _drop(self, slot: tuple[str, str]) -> None:
        self._versions.pop(slot, None)
        self._size -= len(self._contents.pop(slot, b""))
