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
                # Callers catch plain errors, and the first one is what ended the others.
                first = errors.exceptions[0]
                raise first from first.__cause__

    def supervise[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Runs work that the owner can't do without. If it fails, the owner's block ends with its error."""
        return self._track(self._group.create_task(work))

    def spawn[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Runs one piece of work that may fail by itself. A failure is logged, and the owner goes on."""
        task = self._track(asyncio.create_task(work))
        task.add_done_callback(_log_failure)
        return task

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _track[T](self, task: asyncio.Task[T]) -> asyncio.Task[T]:
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task


def _log_failure(task: asyncio.Task[Any]) -> None:
    error = None if task.cancelled() else task.exception()
    if error:
        log.error("background work failed: %s", error, exc_info=None if isinstance(error, Failed) else error)
