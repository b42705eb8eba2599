"""Reads a machine's diff from the bus, page by page."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Self

from bus_schema.diff import DiffFiles, DiffPage, FileChange, ListDiff, ReadDiff, Selection
from services.lib.bus import Bus

WAIT_SEC = 600


@dataclass
class Diff:
    bus: Bus
    target: str
    selection: Selection
    about: DiffFiles

    @classmethod
    async def open(cls, bus: Bus, target: str, selection: Selection) -> Self:
        return cls(bus, target, selection, await bus.call(target, ListDiff(selection, limit=0), timeout=WAIT_SEC))

    async def files(self) -> AsyncIterator[FileChange]:
        start = 0
        while start < self.about.total:
            request = ListDiff(self.selection, self.about.version, start, limit=1000)
            for file in (await self.bus.call(self.target, request, timeout=WAIT_SEC)).files:
                start += 1
                yield file

    async def pages(self, exact: bool) -> AsyncIterator[DiffPage]:
        file = offset = 0
        while file < self.about.total:
            request = ReadDiff(self.selection, self.about.version, file, offset, exact)
            page = await self.bus.call(self.target, request, timeout=WAIT_SEC)
            file, offset = page.file, page.offset
            yield page
