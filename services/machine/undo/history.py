"""Every change is made here, one at a time, and is in the undo store before it is on the disk.

Long work gives way now and then, so that small changes elsewhere need not wait for it.
"""

import asyncio
import logging
import math
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from services.lib.config.live import LiveSettings
from services.lib.tools import Call, Failed
from services.machine.fs.errors import explain
from services.machine.fs.operations import Fill, apply, fill_with
from services.machine.fs.path_rules import PathRules
from services.machine.fs.paths import is_among
from services.machine.fs.platforms import Folder
from services.machine.fs.states import State, Step, paths_of, with_content
from services.machine.undo.store import Change, Store

log = logging.getLogger(__name__)

T = TypeVar("T")

GIVE_WAY_SEC = 0.05
MAX_SYNCED = 100
"""An undo of more files leaves it to the system when they reach the disk. The store still has them."""


@dataclass(eq=False)
class _Turn:
    work: Callable[[], Any]
    target: Callable[[], str] | None  # gives the one file that it changes, if that is all it does
    result: Future[Any] = field(default_factory=Future)


class History:
    def __init__(self, home: Path, settings: LiveSettings, joined_as: str = "") -> None:
        self._home = home
        self._settings = settings
        self._joined_as = joined_as  # This is empty on the bridge's own machine.
        self._thread = ThreadPoolExecutor(1, "changes")
        self._store: Store | None = None
        self._small: dict[_Turn, None] = {}
        self._occupied: set[str] = set()
        self._give_way_at = 0.0
        self._giving_way = False
        self.busy = self.performed = 0
        self.is_watched: Callable[[], bool] = lambda: False
        """Whether changes on the disk are now put down to a command."""
        self.look: Callable[[Collection[str]], None] = lambda changed_by_tools: None
        """Meanwhile called before and after a tool's change, so that it is told apart."""
        self.announce: Callable[[str], None] = lambda path: None
        """Called with each path just before a tool changes it."""

    @property
    def max_bytes(self) -> int:
        return self._settings.now.files.undo_max_mb << 20

    @property
    def max_change_bytes(self) -> int:
        return self.max_bytes // 4

    def undo_command(self, call: str) -> str:
        """What the owner types."""
        return f"hawser undo {call} --machine {self._joined_as}" if self._joined_as else f"hawser undo {call}"

    @property
    def store(self) -> Store:
        """Only for work given to `run`."""
        self._store = self._store or Store(self._home / "undo.db")
        return self._store

    async def run(self, work: Callable[[], T], target: Callable[[], str] | None = None) -> T:
        """Once given, work is finished. A cancellation is passed on only after that."""
        self.busy += 1
        turn = _Turn(work, target)
        if target:
            self._small[turn] = None
        self._thread.submit(self._begin, turn)
        future: asyncio.Future[T] = asyncio.wrap_future(turn.result)
        cancelled = None
        while not future.done():
            try:
                await asyncio.wait([future])
            except asyncio.CancelledError as error:
                cancelled = error
        self.busy -= 1
        if cancelled:
            future.exception()
            raise cancelled
        return future.result()

    async def change(self, call: Call, work: Callable[[], T], target: Callable[[], str] | None = None) -> T:
        """Runs a tool's work. If the call is stopped too late to prevent it, the result still says what was done."""
        results: list[T] = []

        def watched() -> None:
            if not call.stop_reason:
                if self.is_watched():
                    self.look(())
                results.append(work())

        try:
            await self.run(watched, target)
        except asyncio.CancelledError:
            if not (results and call.stop_reason):
                raise
        return results[0]

    def occupy(self, paths: Iterable[str]) -> None:
        """Until the present work ends, none that it gives way to changes these or what is below them."""
        if not self._giving_way:
            self._occupied.update(paths)

    def give_way(self) -> None:
        """For long work to call often, wherever what it has stored so far may be committed."""
        if not self._small or self._giving_way or time.monotonic() < self._give_way_at or self.is_watched():
            return
        self.store.commit()
        self._giving_way = True
        try:
            for turn in self._small.copy():
                with suppress(Failed, OSError):  # It says so itself when its turn comes.
                    if turn.target and not is_among(turn.target(), self._occupied):
                        self._take(turn)
        finally:
            self._giving_way, self._give_way_at = False, time.monotonic() + GIVE_WAY_SEC

    def hold_the_way(self) -> None:
        """The present work gives way no more."""
        self._give_way_at = math.inf

    def _begin(self, turn: _Turn) -> None:
        if not turn.result.done():
            self._give_way_at = time.monotonic() + GIVE_WAY_SEC
            self._take(turn)
            self._occupied = set()

    def _take(self, turn: _Turn) -> None:
        self._small.pop(turn, None)
        try:
            turn.result.set_result(self._guarded(turn.work))
        except BaseException as error:
            turn.result.set_exception(error)

    def _guarded(self, work: Callable[[], T]) -> T:
        try:
            result = work()
        except sqlite3.Error as error:
            full = isinstance(error, sqlite3.OperationalError)
            step = "Free some disk space for" if full else "The owner can move undo.db out of"
            raise Failed(
                f"The undo store can't be used ({error}), so nothing was done. {step} Hawser's home."
            ) from error
        finally:
            if self._store:
                self._store.rollback()
        return result

    def trim(self) -> None:
        if self._giving_way:  # The long work has stored contents that no record names yet.
            return
        try:
            self.store.trim(self.max_bytes, time.time() - self._settings.now.files.undo_keep_days * 86400)
        except sqlite3.OperationalError as error:
            log.warning("The undo store could not be trimmed: %s", error)

    def save(self, steps: list[Step], pass_unreadable: bool = False) -> list[Step]:
        """The same steps, with what they replace in the store, as far as there is room for one change."""
        room, saved = self.max_change_bytes, []
        self.occupy(paths_of(steps))
        for step in steps:
            self.give_way()
            before = step.before
            if before and before.kind == "file" and before.chunks is None and before.size <= room:
                with suppress(*[PermissionError] * pass_unreadable):
                    before, room = with_content(step.path, before, self.store.keep), room - before.size
            saved.append(replace(step, before=before))
        return saved

    def perform(self, change: Change, steps: list[Step], path_rules: PathRules, fill: Fill | None = None) -> None:
        """New files come from the store, unless `fill` makes them."""
        store, paths = self.store, paths_of(steps)
        self.occupy(paths)
        self.performed += 1
        seq = store.add(change, steps)
        store.commit()
        done, fill = 0, fill or partial(self._restore, not change.reverts or len(steps) <= MAX_SYNCED)
        try:
            for step in steps:
                self.give_way()
                self.announce(step.path)
                apply(step, fill)
                done += 1
        except (OSError, Failed) as error:
            with suppress(sqlite3.OperationalError):  # An undo passes over steps that never happened anyway.
                store.remove(seq)
                if done:
                    store.add(change, steps[:done])
                store.commit()
            failure = explain(error, path_rules.show(steps[done].path)) if isinstance(error, OSError) else error
            rest = f"{done} of {len(steps)} steps were done; undo takes them back." if done else "Nothing changed."
            raise Failed(f"{failure} {rest}") from error
        finally:
            with suppress(sqlite3.OperationalError):
                if self.is_watched():
                    self.look(paths)
        self.trim()

    def _restore(self, sync: bool, folder: Folder, name: str, state: State) -> None:
        fill_with(self.store.content(state), folder, name, state, sync)

    async def close(self) -> None:
        if self._store:
            await asyncio.wrap_future(self._thread.submit(self._store.close))
        self._thread.shutdown(wait=False)


def change_by(call: Call, title: str) -> Change:
    return Change(call.id, call.caller.key, call.caller.label, title)
