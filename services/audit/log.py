"""Appending to the files, and picking them up again after a crash. All of it blocks, so it runs in a thread."""

import os
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import msgspec
from nacl.signing import SigningKey

from bus_schema.audit import AuditRecord
from services.audit.chain import Head, extend, header_of, is_signed, line_hash, sign_head, verify_head
from services.audit.files import DAY_SEC, HEAD, DayFile, day_files, lines_backwards, locked, new_day_file, read_head
from services.lib.config.home import write_private

HEAD_LOST = "head_lost"


class Log:
    def __init__(self, folder: Path, key: SigningKey, witness: bytes = b"") -> None:
        """`witness` is the copy of the head that Redis has. The chain goes on from the furthest point ever signed,
        so that lines which were cut off or changed meanwhile stay missing for `verify`."""
        self._folder = folder
        self._key = key
        self.findings: list[tuple[str, str]] = []
        """The writer records each outcome and detail here, to tell what was wrong when the files were opened."""
        folder.mkdir(mode=0o700, exist_ok=True)
        with locked(folder):
            heads = [head for data in (read_head(folder), witness) if (head := verify_head(data, key.verify_key))]
            self.head = max(heads, key=lambda head: (head.seq, head.first), default=Head())
            files = day_files(folder)
            if files and not heads:
                self.findings.append((HEAD_LOST, f"{HEAD} was missing or forged, so lines may have been cut off."))
            while files and not self._repair(files[-1].path, cut=bool(heads)):
                files.pop()
            self._file = files[-1] if files else None
            self._save_head()

    def append(self, entries: Sequence[tuple[str, AuditRecord]]) -> None:
        """Returns once they are on disk. After an `OSError`, those after `head.entry` are not."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with locked(self._folder) as folder:
            while entries:
                file = self._file
                if not file or not file.takes(entries[0][1].time):
                    file = new_day_file(self._folder, entries[0][1].time, self.head.seq + 1)
                count = next((at for at, (_, each) in enumerate(entries) if not file.takes(each.time)), len(entries))
                lines, head = extend(self.head, entries[:count], self._key)
                _append_whole(file.path, lines, folder)
                self._file = file
                self.head = head
                self._save_head()
                entries = entries[count:]

    def expired(self, keep_days: int, now: float) -> list[DayFile]:
        """Lists the oldest files whose day ended over `keep_days` ago, up to the last whose end is as it was signed."""
        old = list(takewhile(lambda file: file.start + DAY_SEC * (keep_days + 1) <= now, day_files(self._folder)[:-1]))
        while old and not is_signed(_last_line(old[-1].path), self._key.verify_key):
            old.pop()
        return old

    def remove(self, files: list[DayFile]) -> None:
        """Signs where the chain now begins, before the files go."""
        with locked(self._folder):
            if last := header_of(_last_line(files[-1].path)):
                self.head = msgspec.structs.replace(self.head, first=max(self.head.first, last.seq + 1))
                self.signed_head = sign_head(self.head, self._key)
                write_private(self._folder / HEAD, self.signed_head)
                for file in files:
                    file.path.unlink()

    def _save_head(self) -> None:
        # It needs no fsync: after a power cut it is only behind the last signed line, from which it is made again.
        self.signed_head = sign_head(self.head, self._key)
        try:
            with (self._folder / HEAD).open("r+b") as file:
                file.write(self.signed_head)
                file.truncate()
        except FileNotFoundError:
            write_private(self._folder / HEAD, self.signed_head)

    def _repair(self, path: Path, cut: bool) -> bool:
        """Cuts off a batch that a crash left unfinished, which the stream still has. Says whether the file is left."""
        torn: list[bytes] = []
        for line in lines_backwards(path):
            bare = line.removesuffix(b"\n")
            if (header := header_of(bare)) and header.seq <= self.head.seq:
                break
            if header and (not cut or is_signed(bare, self._key.verify_key)):
                self.head = Head(first=self.head.first, seq=header.seq, hash=line_hash(bare), entry=header.entry)
                break
            torn.append(line)
        if data := b"".join(reversed(torn)):
            aside = f"torn-{self.head.seq}-{line_hash(data)[:8]}.txt"
            write_private(self._folder / aside, data)
            os.truncate(path, path.stat().st_size - len(data))
            self.findings.append(("mended", f"{len(data)} unsigned bytes at the end of {path.name} moved to {aside}"))
        if not path.stat().st_size:
            path.unlink()
            return False
        with path.open("r+b") as file:
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":
                file.write(b"\n")
            file.flush()
            os.fsync(file.fileno())  # The last writer may have died before it did.
        return True


def _last_line(path: Path) -> bytes:
    return next(lines_backwards(path), b"").removesuffix(b"\n")


def _append_whole(path: Path, data: bytes, folder: int) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    size = os.fstat(descriptor).st_size
    try:
        while data:
            data = data[os.write(descriptor, data) :]
        os.fsync(descriptor)
        if not size:
            os.fsync(folder)
    except OSError:
        if size:
            os.ftruncate(descriptor, size)
        else:
            path.unlink()
        raise
    finally:
        os.close(descriptor)
