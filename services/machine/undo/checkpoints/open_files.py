"""Saves from deletion the large files that no link can keep, by having them open while commands run."""

import os
import sys
from contextlib import suppress

from msgspec.structs import replace

from services.machine.fs.platforms import open_exactly
from services.machine.fs.states import FileStep
from services.machine.undo.held import HeldFiles

MAX_OPEN = 0 if sys.platform == "win32" else 100
"""Windows lets nobody delete or rename an open file."""


class OpenFiles:
    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}

    def open(self, paths: list[str]) -> None:
        """Closes all others. One that has lost its name since the last look stays open, for the next look to find."""
        for path in self._descriptors.keys() - paths:
            os.close(self._descriptors.pop(path))
        for path in paths:
            with suppress(OSError):
                descriptor = open_exactly(path)
                if (old := self._descriptors.get(path)) is not None:
                    os.close(old)
                self._descriptors[path] = descriptor

    def close(self) -> None:
        self.open([])

    def rescue(self, step: FileStep, held: HeldFiles) -> FileStep:
        """Copies into the store a file that the step deleted or replaced. Only then are its bytes paid for."""
        before = step.before
        if before and not before.is_restorable and (descriptor := self._descriptors.get(step.path)) is not None:
            return replace(step, before=held.copy(descriptor, before))
        return step
