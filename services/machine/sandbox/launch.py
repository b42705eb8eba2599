"""What every way of running a command takes and gives."""

import asyncio
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from services.machine.fs.path_rules import PathRules
from services.machine.fs.write_log import WriteLog

INSIDE = Path(__file__).resolve().with_name("inside")
BARE_PYTHON = (os.path.realpath(sys.executable), "-I", "-S")


@dataclass
class Command:
    argv: list[str]
    folder: str
    path_rules: PathRules
    timeout_sec: float
    confined: bool = True
    network: bool = False
    takes_input: bool = False
    declared: bool = False  # It may reach more than its key's own commands, so it shares no folder with them.
    variables: dict[str, str] = field(default_factory=dict)
    only_reads: bool = False


@dataclass(frozen=True)
class WriteGate:
    """The arguments of `Gate.begin` in `inside/gate.py`."""

    seccomp: tuple[Any, ...]
    roots: list[str]
    for_git: tuple[Any, ...]
    socket: int | None = None  # The caller closes it.


@dataclass(eq=False)
class Launch:
    argv: list[str]
    folder: str
    on_output: Callable[[int, bytes], object]  # 0 is stdout, 1 is stderr
    stdin: int | None = None  # The caller closes this descriptor.
    variables: dict[str, str] = field(default_factory=dict)
    gate: WriteGate | None = None
    writes: WriteLog = field(default_factory=WriteLog)
    """The Linux sandbox fills it."""
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    """Set it to end the command and all that it started."""
    notes: list[str] = field(default_factory=list)
    """The sandbox adds what the agent should know about this command."""

    @property
    def text(self) -> str:
        return self.variables.get("HAWSER_COMMAND") or " ".join(self.argv)


@dataclass(frozen=True)
class ExitStatus:
    code: int
    left_behind: int = 0  # processes that had to be ended
    errno: int = 0  # why it did not start; negative where the folder is the cause
    folder: str = ""  # what it wrote to the file that `HAWSER_FOLDER` names


class Executor(Protocol):
    """Runs commands, in a sandbox or unconfined."""

    @property
    def is_usable(self) -> bool: ...

    async def run(self, launch: Launch) -> ExitStatus: ...

    def close(self) -> None: ...
