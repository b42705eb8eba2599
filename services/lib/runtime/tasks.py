"""Background tasks that end with their owner."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, Self

from services.lib.tools.errors import Failed

log = logging.getLogger(__name__)


class Tasks:
    """Use it as `async with Tasks() as tasks`. No task outlives that block."""

    def __init__(self) -> None:
        self._group = asyncio.TaskGroup()
        self._running: set[asyncio.Task[Any]] = set()
        self._supervised: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> Self:
        await self._group.__aenter__()
        return self

    async def __aexit__(self, *outcome: Any) -> None:
        try:
            await self.close()
        finally:
            try:
                await self._group.__aexit__(*outcome)
            except BaseExceptionGroup as errors:
                # The first error is what ended the other tasks, and callers tell a refusal from a bug by its type.
                first: BaseException = errors
                while isinstance(first, BaseExceptionGroup):
                    first = first.exceptions[0]
                raise first from first.__cause__

    def supervise[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Runs work that the owner can't do without. If it fails, the owner's block ends with its error."""
        task = self._group.create_task(work)
        self._running.add(task)
        self._supervised.add(task)
        task.add_done_callback(self._end_supervised)
        return task

    def spawn[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Runs one piece of work that may fail by itself. A failure is logged, and the owner goes on."""
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._end_spawned)
        return task

    async def close(self) -> None:
        while self._running:  # A task may start another as it is cancelled.
            tasks = set(self._running)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self._running -= tasks

    def _end_supervised(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        self._supervised.discard(task)
        if not task.cancelled() and task.exception():
            # The group cancels the others and waits for them. A second cancellation would cut their clean-up short.
            self._running -= self._supervised

    def _end_spawned(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("background work failed: %s", error, exc_info=None if isinstance(error, Failed) else error)
