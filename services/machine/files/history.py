"""Every change is made here, one at a time, and is in the undo store before it is on the disk."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from services.machine.context import Machine
from services.machine.disk import Folder
from services.machine.files.applying import Fill, apply, fill_with
from services.machine.files.errors import explain
from services.machine.files.states import State, Step, with_content
from services.machine.files.store import Change, Store
from services.machine.reach import Reach
from services.toolkit import Call, Failed

log = logging.getLogger(__name__)

T = TypeVar("T")


class History:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._thread = ThreadPoolExecutor(1, "changes")
        self._store: Store | None = None
        self.busy = 0
        self.look: Callable[[Collection[str]], None] = lambda changed_by_tools: None
        """Called before and after a tool's change, so that it is not put down to a running command."""
        self.announce: Callable[[str], None] = lambda path: None
        """Called with each path just before a tool changes it."""
        machine.cleanup.push_async_callback(self._close)

    @property
    def max_bytes(self) -> int:
        return self._machine.settings.now.files.undo_max_mb << 20

    @property
    def max_change_bytes(self) -> int:
        return self.max_bytes // 4

    @property
    def store(self) -> Store:
        """Only for work given to `run`."""
        self._store = self._store or Store(self._machine.home / "undo.db")
        return self._store

    async def run(self, work: Callable[[], T]) -> T:
        """Once given, work is finished. A cancellation is passed on only after that."""
        self.busy += 1
        future = asyncio.wrap_future(self._thread.submit(self._guarded, work))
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

    async def change(self, call: Call, work: Callable[[], T]) -> T:
        """Runs a tool's work. If the call is stopped too late to prevent it, the result still says what was done."""
        results: list[T] = []

        def watched() -> None:
            if not call.stop_reason:
                self.look(())
                results.append(work())

        try:
            await self.run(watched)
        except asyncio.CancelledError:
            if not (results and call.stop_reason):
                raise
        return results[0]

    def _guarded(self, work: Callable[[], T]) -> T:
        try:
            result = work()
        except sqlite3.Error as error:
            full = isinstance(error, sqlite3.OperationalError)
            step = "Free some disk space there" if full else "The owner can move undo.db out of Hawser's home"
            raise Failed(f"The undo store can't be used ({error}), so nothing was done. {step}.") from error
        finally:
            if self._store:
                self._store.rollback()
        return result

    def trim(self) -> None:
        try:
            self.store.trim(self.max_bytes, time.time() - self._machine.settings.now.files.undo_keep_days * 86400)
        except sqlite3.OperationalError as error:
            log.warning("The undo store could not be trimmed: %s", error)

    def save(self, steps: list[Step], pass_unreadable: bool = False) -> list[Step]:
        """The same steps, with what they replace in the store, as far as there is room for one change."""
        room, saved = self.max_change_bytes, []
        for step in steps:
            before = step.before
            if before and before.kind == "file" and before.chunks is None and before.size <= room:
                with suppress(*[PermissionError] * pass_unreadable):
                    before, room = with_content(step.path, before, self.store.keep), room - before.size
            saved.append(Step(step.raw_path, before, step.after, step.raw_source))
        return saved

    def perform(self, change: Change, steps: list[Step], reach: Reach, fill: Fill | None = None) -> None:
        """New files come from the store, unless `fill` makes them."""
        store = self.store
        seq = store.add(change, steps)
        store.commit()
        done = 0
        try:
            for step in steps:
                self.announce(step.path)
                apply(step, fill or self._restore)
                done += 1
        except (OSError, Failed) as error:
            with suppress(sqlite3.OperationalError):  # An undo passes over steps that never happened anyway.
                store.remove(seq)
                if done:
                    store.add(change, steps[:done])
                store.commit()
            failure = explain(error, reach.show(steps[done].path)) if isinstance(error, OSError) else error
            rest = f"{done} of {len(steps)} steps were done; undo takes them back." if done else "Nothing changed."
            raise Failed(f"{failure} {rest}") from error
        finally:
            with suppress(sqlite3.OperationalError):
                self.look({path for step in steps for path in (step.path, step.source) if path})
        self.trim()

    def _restore(self, folder: Folder, name: str, state: State) -> None:
        fill_with(self.store.content(state), folder, name, state)

    async def _close(self) -> None:
        if self._store:
            await asyncio.wrap_future(self._thread.submit(self._store.close))
        self._thread.shutdown(wait=False)


def change_by(call: Call, title: str) -> Change:
    return Change(call.id, call.caller.key, call.caller.label, title)
