"""What a command printed: the head and tail of each stream for its result, and the whole on disk for `get_job`."""

import codecs
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from bus_schema.calls import JobOutput
from services.lib.tools.paging import PAGE_BYTES
from services.machine.fs.text import CONTINUING

MAX_LINES = 200
MAX_BYTES = 10_000
HEAD_SHARE = 0.4  # A failure is mostly told at the end.
IN_MEMORY = 1 << 16
_COLOURS = re.compile(r"\x1b(\[[0-9;:?]*[A-Za-z]|\][^\x07\x1b\n]{0,2000}(\x07|\x1b\\)|\(B)")


def _text(data: bytes) -> str:
    return _COLOURS.sub("", data.decode(errors="replace"))


class Stream:
    def __init__(self) -> None:
        self.size = self._newlines = 0
        self._head = self._tail = b""

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._newlines += chunk.count(b"\n")
        self._head += chunk[: MAX_BYTES - len(self._head)]
        self._tail = (self._tail + chunk[-MAX_BYTES:])[-MAX_BYTES:]

    @property
    def lines(self) -> int:
        return self._newlines + (self._tail[-1:] not in (b"", b"\n"))

    @property
    def is_long(self) -> bool:
        return self.size > MAX_BYTES or self.lines > MAX_LINES

    def excerpt(self) -> str:
        if not self.is_long:
            return _text(self._head)
        head_bytes, head_lines = int(MAX_BYTES * HEAD_SHARE), int(MAX_LINES * HEAD_SHARE)
        head = b"\n".join(self._head[:head_bytes].split(b"\n", head_lines)[:head_lines])
        room = min(MAX_BYTES - head_bytes, self.size - len(head) - 1)
        tail_lines = MAX_LINES - head_lines + self._tail.endswith(b"\n")
        tail = b"\n".join(self._tail[-room:].split(b"\n")[-tail_lines:])
        # A character that the cut has split is left out whole.
        head = head[: codecs.utf_8_decode(head, "replace", False)[1]]
        tail = tail[:3].lstrip(CONTINUING) + tail[3:]
        return f"{_text(head)}\n[… cut: {self.lines} lines and {self.size} bytes in all …]\n{_text(tail)}"


class Output:
    """Both streams in the order that they came. Past the cap, only the newest bytes are kept as well."""

    def __init__(self, path: Path, cap: int) -> None:
        self.streams = Stream(), Stream()
        self.dropped = 0
        self.path = path
        self._cap = cap
        self._written = 0
        self._newest = bytearray()

    @property
    def size(self) -> int:
        return self._written + len(self._gap()) + len(self._newest)

    def add(self, stream: int, chunk: bytes) -> None:
        self.streams[stream].add(chunk)
        self._newest += chunk
        if len(self._newest) > IN_MEMORY and not self.dropped and self._written < self._cap:
            written = self._append(self._newest[: self._cap - self._written])
            self._written += written
            del self._newest[:written]
        if (extra := len(self._newest) - IN_MEMORY) > 0:
            self.dropped += extra
            del self._newest[:extra]

    def last_line(self) -> str:
        return _text(bytes(self._newest[-300:]).lstrip(CONTINUING)).strip().rpartition("\n")[2]

    def save(self) -> bool:
        """Writes the rest, once the command has ended. Returns False on a full disk."""
        rest = self._gap() + self._newest
        return self._append(rest) == len(rest)

    def page(self, offset: int) -> JobOutput:
        return read_page(self.path, offset, self._written, self._gap() + self._newest)

    def _gap(self) -> bytes:
        return f"\n[… {self.dropped} bytes were not kept …]\n".encode() if self.dropped else b""

    def _append(self, data: bytes | bytearray) -> int:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab", buffering=0) as file:
                return file.write(data)
        except OSError:
            return 0


def read_page(path: Path, offset: int, on_disk: int, rest: bytes = b"") -> JobOutput:
    """No character is split between two pages."""
    size = on_disk + len(rest)
    start = max(size + offset, 0) if offset < 0 else min(offset, size)
    data = b""
    if start < on_disk:
        with path.open("rb") as file:
            file.seek(start)
            data = file.read(min(PAGE_BYTES, on_disk - start))
    data += rest[max(start - on_disk, 0) :][: PAGE_BYTES - len(data)]
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    text = decoder.decode(data, final=start + len(data) == size and not rest)
    return JobOutput(_COLOURS.sub("", text), start + len(data) - len(decoder.getstate()[0]), size)


def prune(folder: Path, keep_sec: float, max_bytes: int, spared: set[Path]) -> None:
    """Removes the output of ended commands, oldest first."""
    files: list[tuple[os.stat_result, Path]] = []
    for path in set(folder.glob("*")) - spared:
        with suppress(OSError):
            files.append((path.stat(), path))
    for status, path in sorted(files, key=lambda each: -each[0].st_mtime):
        max_bytes -= max(status.st_size, 1 << 14)
        if max_bytes < 0 or status.st_mtime < time.time() - keep_sec:
            path.unlink(missing_ok=True)
