"""Works out before each command what the projects in its roots need, and brings their downloads."""

import asyncio
import time
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from services.machine.fs.paths import is_within
from services.machine.sandbox.downloads import Download, copy_downloads
from services.machine.sandbox.launch import Command
from services.machine.sandbox.name_scan import NameScan
from services.machine.sandbox.project_needs import Needs, is_mark, read_needs, stamps_behind

MAX_TREES = 16
MAX_PYTHONS = 64
RECOPY_SEC = 60  # The owner may download more while the lock file stays as it is.


class _Tree:
    def __init__(self, path: str) -> None:
        self.scan = NameScan(path, is_mark)
        self._read: dict[tuple[str, object], Needs] = {}  # by each mark and its stamps
        self._needs = Needs()

    async def needs(self) -> Needs:
        marks = [(mark, stamps_behind(mark)) for mark in await self.scan.found()]
        if marks != list(self._read):
            self._read = await asyncio.to_thread(self._read_changed, marks)
            self._needs = Needs.joined(list(self._read.values()))
        return self._needs

    def _read_changed(self, marks: list[tuple[str, object]]) -> dict[tuple[str, object], Needs]:
        return {each: self._read.get(each) or read_needs(each[0]) for each in marks}


class Projects:
    def __init__(self) -> None:
        self._tree_at = lru_cache(MAX_TREES)(_Tree)
        self._shown: dict[Path, tuple[Needs, Needs]] = {}  # what was last found, and what the sandbox shows for it
        self._copied: dict[Path, tuple[frozenset[Download], float]] = {}

    async def prepare(self, command: Command, private: Path) -> Needs:
        """Returns what the sandbox with these private folders must show."""
        found = await self._find(command)
        if found.downloads:
            await self._copy(found.downloads, private)
        last, shown = self._shown.get(private, (None, Needs()))
        if found != last:
            # What is no longer needed stays, since any change replaces the sandbox.
            shown = Needs.joined([shown, found] if len(shown.pythons) < MAX_PYTHONS else [found])
            shown = replace(shown, downloads=frozenset())
            self._shown[private] = found, shown
        return shown

    async def _find(self, command: Command) -> Needs:
        found = []
        for root in command.path_rules.roots if command.path_rules.may_read else ():
            tree = self._tree_at(root)
            found.append(await tree.needs())
            if tree.scan.is_cut_short and is_within(command.folder, root):
                found.append(await self._tree_at(command.folder).needs())
        return Needs.joined(found)

    async def _copy(self, downloads: frozenset[Download], private: Path) -> None:
        copied, when = self._copied.get(private, (None, 0))
        if time.monotonic() - when > RECOPY_SEC or not (downloads is copied or downloads == copied):
            (private / "cache").mkdir(mode=0o700, parents=True, exist_ok=True)
            await asyncio.to_thread(copy_downloads, downloads, private / "cache")
            self._copied[private] = downloads, time.monotonic()
