"""Holds what the parts of the daemon share."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from bus_schema.base import Caller
from services.lib.config.live import LiveSettings
from services.lib.runtime.tasks import Tasks
from services.lib.tools import Call, Toolbox
from services.machine.fs.path_rules import PathRules, PathRulesCache
from services.machine.fs.view import Views
from services.machine.undo.checkpoints.tracker import Checkpoints
from services.machine.undo.file_changes import Changer
from services.machine.undo.history import History
from services.machine.undo.last_read import LastRead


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
    last_read: LastRead = field(default_factory=LastRead)
    views: Views = field(default_factory=Views)
    _shared: dict[object, Any] = field(default_factory=dict)

    def path_rules(self, caller: Caller) -> PathRules:
        return self._path_rules.get(caller)

    def view(self, caller: Caller) -> PathRules:
        """Returns the rules for a path that an agent typed, which means what it does in that agent's shell."""
        path_rules = self.path_rules(caller)
        return (
            self.views.get(caller.key, path_rules) if "shell" in caller.grants and not caller.is_owner else path_rules
        )

    def changer(self, call: Call) -> Changer:
        return Changer(self.history, call, self.view(call.caller), self.last_read)

    @cached_property
    def _path_rules(self) -> PathRulesCache:
        return PathRulesCache(self.settings, self.home, self.yolo)

    @cached_property
    def history(self) -> History:
        history = History(self.home, self.settings, self.name if self.joined else "")
        self.cleanup.push_async_callback(history.close)
        return history

    @cached_property
    def checkpoints(self) -> Checkpoints:
        checkpoints = Checkpoints(self._path_rules, self.history, self.toolbox)
        self.cleanup.callback(checkpoints.close)
        return checkpoints

    def shared[T](self, make: Callable[[Machine], T]) -> T:
        """Returns this machine's one `make(machine)`, for what several parts use."""
        if make not in self._shared:
            self._shared[make] = make(self)
        made: T = self._shared[make]
        return made
