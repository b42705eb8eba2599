"""Works out before each command what the projects in its roots need, and brings their downloads."""

import asyncio
import time
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from services.machine.fs.paths import is_within
from services.machine.sandbox.downloads import Download, copy_downloads
from services.machine.sandbox.launch import Command
from services.machine.sandbox.project_needs import Needs
from services.machine.sandbox.project_scan import ProjectScan

MAX_SCANS = 16
MAX_PYTHONS = 64
RECOPY_SEC = 60  # The owner may download more while the lock file stays as it is.


class Projects:
    def __init__(self) -> None:
        self._scan_of = lru_cache(MAX_SCANS)(ProjectScan)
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
            scan = self._scan_of(root)
            found.append(await scan.needs())
            if scan.is_cut_short and is_within(command.folder, root):
                found.append(await self._scan_of(command.folder).needs())
        return Needs.joined(found)

    async def _copy(self, downloads: frozenset[Download], private: Path) -> None:
        copied, when = self._copied.get(private, (None, 0))
        if time.monotonic() - when > RECOPY_SEC or not (downloads is copied or downloads == copied):
            (private / "cache").mkdir(mode=0o700, parents=True, exist_ok=True)
            await asyncio.to_thread(copy_downloads, downloads, private / "cache")
            self._copied[private] = downloads, time.monotonic()
