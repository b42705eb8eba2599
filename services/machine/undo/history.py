"""Every change is made here, one at a time, and is in the undo store before it is on the disk.

Long work yields now and then, so that small changes elsewhere need not wait for it.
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
from typing import Any

from msgspec.structs import replace

from services.lib.config.live import LiveSettings
from services.lib.tools import Call, Failed
from services.machine.fs.errors import explain
from services.machine.fs.operations import Update, Writer, apply, write_chunks
from services.machine.fs.path_rules import PathRules
from services.machine.fs.paths import is_among
from services.machine.fs.platforms import Folder
from services.machine.fs.states import FileStep, State, paths_of, with_content
from services.machine.undo.store import Change, Store

log = logging.getLogger(__name__)

YIELD_SEC = 0.05
LARGE_BYTES = 64 << 20
"""A larger file is kept by a link where that can be done."""
MAX_SYNCED = 100
"""An undo of more files leaves it to the system when they reach the disk. The store still has them."""


@dataclass(eq=False)
class _Task[T]:
    work: Callable[[], T]
    target: Callable[[], str] | None  # A small task changes one file, and this returns its path.
    result: Future[T] = field(default_factory=Future)


class History:
    def __init__(self, home: Path, settings: LiveSettings, joined_as: str = "") -> None:
        self.home = home
        self.settings = settings
        self._joined_as = joined_as  # This is empty on the bridge's own machine.
        self._thread = ThreadPoolExecutor(1, "changes")
        self._store: Store | None = None
        self._small: dict[_Task[Any], None] = {}
        self._reserved: set[str] = set()
        self._yield_at = 0.0
        self._yielding = False
        self.busy = self.performed = 0
        self._in_background = 0  # Nobody waits for this many of the `busy` tasks.
        self.pause_until = 0.0  # While there are no others, those rest until this monotonic time.
        # This says whether changes on the disk are being attributed to a command.
        self.is_watched: Callable[[], bool] = lambda: False
        # While they are, this is called before and after a tool's change, so that the two are told apart.
        self.scan: Callable[[Collection[str]], None] = lambda changed_by_tools: None
        # This is called with each path just before a tool changes it.
        self.before_write: Callable[[str], None] = lambda path: None

    @property
    def max_bytes(self) -> int:
        return self.settings.now.files.undo_max_mb << 20

    @property
    def max_change_bytes(self) -> int:
        return self.max_bytes // 4

    def undo_command(self, call: str) -> str:
        return f"hawser undo {call} --machine {self._joined_as}" if self._joined_as else f"hawser undo {call}"

    @property
    def store(self) -> Store:
        """Only work given to `run` may use it."""
        self._store = self._store or Store(self.home / "undo.db")
        return self._store

    async def run[T](self, work: Callable[[], T], target: Callable[[], str] | None = None) -> T:
        """Once given, work is finished. A cancellation is passed on only after that."""
        self.busy += 1
        task = _Task(work, target)
        if target:
            self._small[task] = None
        self._thread.submit(self._begin, task)
        try:
            return await uninterrupted(asyncio.wrap_future(task.result))
        finally:
            self.busy -= 1

    async def run_in_background(self, work: Callable[[], None]) -> None:
        self._in_background += 1
        try:
            await self.run(work)
        finally:
            self._in_background -= 1

    async def change[T](self, call: Call, work: Callable[[], T], target: Callable[[], str] | None = None) -> T:
        """Runs a tool's work. If the call is stopped too late to prevent it, the result still says what was done."""
        results: list[T] = []

        def watched() -> None:
            if not call.stop_reason:
                if self.is_watched():
                    self.scan(())
                results.append(work())

        try:
            await self.run(watched, target)
        except asyncio.CancelledError:
            if not (results and call.stop_reason):
                raise
        return results[0]

    def reserve(self, paths: Iterable[str]) -> None:
        """Until the present work ends, none that it yields to changes these or what is below them."""
        if not self._yielding:
            self._reserved.update(paths)

    def yield_to_small(self) -> None:
        """Lets small tasks run. Long work calls it often, wherever what it has stored so far may be committed."""
        while self.pause_until and self.busy == self._in_background and time.monotonic() < self.pause_until:
            time.sleep(0.005)
        if not self._small or self._yielding or time.monotonic() < self._yield_at or self.is_watched():
            return
        self.store.commit()
        self._yielding = True
        try:
            for task in self._small.copy():
                with suppress(Failed, OSError):  # It says so itself when its turn comes.
                    if task.target and not is_among(task.target(), self._reserved):
                        self._execute(task)
        finally:
            self._yielding = False
            self._yield_at = time.monotonic() + YIELD_SEC

    def stop_yielding(self) -> None:
        self._yield_at = math.inf

    def _begin(self, task: _Task[Any]) -> None:
        if not task.result.done():
            self._yield_at = time.monotonic() + YIELD_SEC
            self._execute(task)
            self._reserved = set()

    def _execute(self, task: _Task[Any]) -> None:
        self._small.pop(task, None)
        try:
            task.result.set_result(self._in_transaction(task.work))
        except BaseException as error:
            task.result.set_exception(error)

    def _in_transaction[T](self, work: Callable[[], T]) -> T:
        try:
            return work()
        except sqlite3.Error as error:
            full = isinstance(error, sqlite3.OperationalError)
            step = "Free some disk space for" if full else "The owner can move undo.db out of"
            problem = f"The undo store can't be used ({error}), so nothing was done."
            raise Failed(f"{problem} {step} Hawser's home.") from error
        finally:
            if self._store:
                self._store.rollback()

    def trim(self) -> None:
        if self._yielding:  # The long work has stored contents that no record names yet.
            return
        try:
            self.store.trim(self.max_bytes, time.time() - self.settings.now.files.undo_keep_days * 86400)
        except sqlite3.OperationalError as error:
            log.warning("The undo store could not be trimmed: %s", error)

    def bytes_to_copy(self, steps: list[FileStep]) -> int:
        """Returns how much of `max_change_bytes` it takes to keep what the steps replace."""
        return sum(step.before.size for step in self._hold_large(steps) if step.before and not step.before.held)

    def _hold_large(self, steps: list[FileStep]) -> list[FileStep]:
        """Keeps by a link each file that is large, or that there is no room to copy."""
        room = self.max_change_bytes
        held = []
        for step in steps:
            before = step.before
            if before and before.kind == "file" and not before.is_restorable:
                if before.size <= min(room, LARGE_BYTES):
                    room -= before.size
                else:
                    step = replace(step, before=self.store.held.hold(step.path, before))
            held.append(step)
        return held

    def save(self, steps: list[FileStep], pass_unreadable: bool = False) -> list[FileStep]:
        """Returns the same steps, with what they replace in the store, as far as there is room for one change."""
        room = self.max_change_bytes
        steps = self._hold_large(steps)
        tolerated = (PermissionError,) if pass_unreadable else ()
        saved = []
        self.reserve(paths_of(steps))
        for step in steps:
            self.yield_to_small()
            before = step.before
            if before and before.kind == "file" and not before.is_restorable and before.size <= room:
                with suppress(*tolerated):
                    size = before.size
                    before = with_content(step.path, before, self.store.put_chunk)
                    room -= size
            saved.append(replace(step, before=before))
        return saved

    def perform(
        self, change: Change, steps: list[FileStep], path_rules: PathRules, write: Writer | Update | None = None
    ) -> None:
        """New files come from the store, unless `write` makes them."""
        store = self.store
        paths = paths_of(steps)
        self.reserve(paths)
        self.performed += 1
        seq = store.add(change, steps)
        store.commit()
        sync = not change.reverts or len(steps) <= MAX_SYNCED
        write = write or partial(self._restore, sync)
        done = 0
        try:
            for step in steps:
                self.yield_to_small()
                self.before_write(step.path)
                apply(step, write)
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
                    self.scan(paths)
        self.trim()

    def _restore(self, sync: bool, folder: Folder, name: str, state: State) -> None:
        if state.held and self.store.has(state):
            self.store.held.restore(folder, name, state)
        else:
            write_chunks(self.store.content(state), folder, name, state, sync)

    async def close(self) -> None:
        if self._store:
            await asyncio.wrap_future(self._thread.submit(self._store.close))
        self._thread.shutdown(wait=False)


async def uninterrupted[T](future: asyncio.Future[T]) -> T:
    """Waits for work on another thread. A cancellation is passed on only once that work has ended."""
    cancelled = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        future.exception()  # This keeps asyncio from logging the work's error as lost.
        raise cancelled
    return future.result()


def change_by(call: Call, title: str) -> Change:
    return Change(call.id, call.caller.key, call.caller.label, title)
