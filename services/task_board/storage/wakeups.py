"""Wakes the calls that wait, when an event says that what they wait for may have changed."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bus_schema.board import BoardChanged, Task, TaskOutputGrew
from bus_schema.calls import Resync
from services.lib.bus import Bus


class Waiter:
    def __init__(self) -> None:
        self._woken = asyncio.Event()
        self._offered: list[Task] = []

    def wake(self, offered: Task | None) -> None:
        if offered:
            self._offered.append(offered)
        self._woken.set()

    async def wait(self, seconds: float) -> list[Task]:
        """Returns the tasks that were offered since the last wait, once it is woken or `seconds` have passed."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._woken.wait(), seconds)
        self._woken.clear()
        offered, self._offered = self._offered, []
        return offered


class Wakeups:
    """Topics are `ready:NAME` (`ready:` for anyone), `inbox:NAME`, a task's id, and `output:ID`."""

    def __init__(self, bus: Bus) -> None:
        self._waiters: defaultdict[str, set[Waiter]] = defaultdict(set)
        bus.on(BoardChanged, self.announce)
        bus.on(TaskOutputGrew, lambda grew: self._wake(f"output:{grew.id}"))
        bus.on(Resync, self._wake_all)

    @contextmanager
    def listening(self, *topics: str) -> Iterator[Waiter]:
        """Listen first and look afterwards, so that nothing falls in between."""
        waiter = Waiter()
        for topic in topics:
            self._waiters[topic].add(waiter)
        try:
            yield waiter
        finally:
            for topic in topics:
                self._waiters[topic].discard(waiter)
                if not self._waiters[topic]:
                    del self._waiters[topic]

    def announce(self, changed: BoardChanged) -> None:
        for task in changed.tasks:
            self._wake(task.id)
            if task.ready:
                self._wake(f"ready:{task.to}", task)
        for name in changed.inboxes:
            self._wake(f"inbox:{name}")

    def _wake(self, topic: str, offered: Task | None = None) -> None:
        for waiter in self._waiters.get(topic, ()):
            waiter.wake(offered)

    def _wake_all(self, _: Resync) -> None:
        for topic in self._waiters:
            self._wake(topic)
