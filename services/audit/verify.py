"""Checks the files against their chain, their signatures and the head."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from nacl.signing import VerifyKey

from bus_schema.audit import AUDIT
from services.audit.chain import Head, header_of, is_signed, line_hash, line_prefix, verify_head
from services.audit.files import HEAD, DayFile, day_files, locked, read_head
from services.audit.log import HEAD_LOST

MAX_PROBLEMS = 50
_HEAD_WAS_LOST = f'"kind":"{AUDIT}","outcome":"{HEAD_LOST}"'.encode()
_OWN_FIELDS_BYTES = 200  # the start of a line, which no caller's text reaches


class Report(msgspec.Struct):
    ok: bool
    records: int
    files: int
    first: int
    public_key: str
    problems: list[str]


def verify(folder: Path, key: VerifyKey, witness: bytes = b"") -> Report:
    """`witness` is a head from elsewhere, taken before this call: it shows a folder put back to an earlier state."""
    while True:
        with suppress(FileNotFoundError):  # `audit.keep_days` took a file meanwhile, and the head now says so.
            return _verify(folder, key, witness)


def _verify(folder: Path, key: VerifyKey, witness: bytes) -> Report:
    files = []
    signed_head = b""
    if folder.is_dir():
        with locked(folder):
            files = [(file, file.path.stat().st_size) for file in day_files(folder)]
            signed_head = read_head(folder)
    own = verify_head(signed_head, key)
    chain = _ChainCheck(key, [head for head in (own, verify_head(witness, key)) if head])
    if not own and (files or signed_head):
        chain.problems.append(f"{HEAD} is missing or not signed by this key, so a cut-off end would not show.")
    for file, size in files:
        chain.check(file, size)
    chain.finish()
    problems = chain.problems[:MAX_PROBLEMS]
    return Report(not problems, chain.records, len(files), chain.first, bytes(key).hex(), problems)


class _ChainCheck:
    def __init__(self, key: VerifyKey, heads: list[Head]) -> None:
        self._key = key
        self._ends = {head.seq: head.hash for head in heads}
        self.first = max((head.first for head in heads), default=1)
        self._seq, self._hash = 0, Head().hash
        self.records = 0
        self.problems: list[str] = []

    def check(self, file: DayFile, size: int) -> None:
        """A file's last signature covers all its lines, through the chain."""
        name = file.path.name
        number, line = 0, b""
        for number, line in enumerate(_lines(file.path, size), 1):
            if not line.startswith(line_prefix(self._seq + 1, self._hash)):
                self._explain(line, name, number)
            if number == 1 and (header := header_of(line)) and not file.takes(header.time):
                self.problems.append(f"{name} holds another day's records: it was renamed.")
            self._seq, self._hash = self._seq + 1, line_hash(line)
            if self._ends.get(self._seq, self._hash) != self._hash:
                self.problems.append(f"{name}, line {number}: it is not the line that the head names; it was changed.")
            if line.find(_HEAD_WAS_LOST, 0, _OWN_FIELDS_BYTES) > 0:
                self.problems.append(f"{name}, line {number}: the head was lost here, so lines may have been cut off.")
        self.records += number
        if number and not is_signed(line, self._key):
            self.problems.append(
                f"{name}, line {number}: the file's last line has no valid signature. It was changed, added or cut "
                f"short. (After a crash, the next start mends this.)"
            )

    def finish(self) -> None:
        if (end := max(self._ends, default=0)) > self._seq:
            missing = _span(max(self._seq + 1, self.first), end)
            self.problems.append(f"The end is cut off: {missing} missing, as the last lines or the last day.")

    def _explain(self, line: bytes, name: str, number: int) -> None:
        """Says why a line does not follow the one before, and goes on from it."""
        header = header_of(line)
        wanted = self._seq + 1
        if not header:
            problem = "it is not a record; it was changed or added."
        elif not self._seq and 1 < header.seq <= self.first:
            problem = ""  # What came before was removed under `audit.keep_days`.
        elif header.seq > wanted:
            how = "the lines or days before it were removed" if number == 1 else "lines were removed or moved"
            problem = f"{_span(max(wanted, self.first), header.seq - 1)} missing here: {how}."
        elif header.seq < wanted:
            problem = f"record {header.seq} comes after {self._seq}: lines were moved, repeated or added."
        else:
            problem = "it does not chain to the line before: one of the two was changed."
        if problem and len(self.problems) < MAX_PROBLEMS:
            self.problems.append(f"{name}, line {number}: {problem}")
        if header:
            self._seq = header.seq - 1


def _span(first: int, last: int) -> str:
    return f"record {last} is" if first >= last else f"records {first} to {last} are"


def _lines(path: Path, size: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        for line in file:
            if size <= 0:
                return
            size -= len(line)
            yield line.removesuffix(b"\n")
