"""Settings that follow their file."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from services.lib.config.home import config_path
from services.lib.config.layers import ConfigError, load
from services.lib.config.root_changes import change_path, with_changed_roots
from services.lib.config.settings import Settings

log = logging.getLogger(__name__)

POLL_SEC = 0.2


class LiveSettings:
    """Read `now` at each use. A bad edit leaves the last good settings in force, and is described in `problem`."""

    def __init__(self, defaults: Mapping[str, Any] | None = None) -> None:
        self._defaults = defaults
        self._paths = config_path(), change_path()
        self._seen = self._stamp()
        self._listeners: list[Callable[[], object]] = []
        self.now: Settings = with_changed_roots(load(defaults))
        self.problem = ""

    def on_change(self, listener: Callable[[], object]) -> None:
        """`listener` is called after `now` or `problem` changed."""
        self._listeners.append(listener)

    def reload(self) -> None:
        before = self.now, self.problem
        try:
            self.now = with_changed_roots(load(self._defaults))
            self.problem = ""
        except ConfigError as error:
            self.problem = str(error)
        if (self.now, self.problem) != before:
            for listener in self._listeners:
                try:
                    listener()
                except Exception:
                    log.exception("new settings could not be applied")

    def refresh(self) -> None:
        """Reloads if the file changed since it was last read."""
        if (stamp := self._stamp()) != self._seen:
            self._seen = stamp
            self.reload()

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(POLL_SEC)
            if (stamp := self._stamp()) != self._seen:
                # An editor that empties the file before it writes must not drop the rules meanwhile.
                await asyncio.sleep(POLL_SEC / 2)
                if self._stamp() == stamp:
                    self.refresh()

    def _stamp(self) -> list[tuple[int, ...]]:
        return [*map(_stamp_of, self._paths)]


def _stamp_of(path: Path) -> tuple[int, ...]:
    try:
        stat = path.stat()
    except OSError:
        return ()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns
