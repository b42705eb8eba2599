"""What the parts of the daemon share."""

from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from services.lib.config.live import LiveSettings
from services.lib.runtime.tasks import Tasks
from services.lib.tools import Toolbox

T = TypeVar("T")


@dataclass
class Machine:
    """A part is a package here with a module `part.py`, whose `async def install(machine)` fills the toolbox."""

    name: str
    home: Path
    settings: LiveSettings
    joined: bool = False  # False for the bridge's own machine
    yolo: bool = False  # every path is open but the protected and sensitive ones
    toolbox: Toolbox = field(default_factory=Toolbox)
    cleanup: AsyncExitStack = field(default_factory=AsyncExitStack)  # unwound when the daemon stops
    tasks: Tasks = field(default_factory=Tasks)
    _shared: dict[object, Any] = field(default_factory=dict)

    def shared(self, make: Callable[[Machine], T]) -> T:
        """This machine's one `make(machine)`, for what several parts use, such as the undo store."""
        if make not in self._shared:
            self._shared[make] = make(self)
        made: T = self._shared[make]
        return made

    def spawn(self, work: Coroutine[Any, Any, object]) -> None:
        """Runs `work` until it ends or the daemon stops."""
        self.tasks.spawn(work)
