"""Wakes the calls that wait, when an event says that what they wait for may have changed."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bus_schema.board import BoardChanged, Task, TaskOutputGrew
from bus_schema.calls import Resync
from services.lib.bus import Bus


class Ear:
    def __init__(self) -> None:
        self._rung = asyncio.Event()
        self._offered: list[Task] = []

    def ring(self, offered: Task | None) -> None:
        self._offered += [offered] if offered else []
        self._rung.set()

    async def wait(self, seconds: float) -> list[Task]:
        """Returns at a ring since the last wait, or after `seconds`, with the tasks that were offered meanwhile."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._rung.wait()
        self._rung.clear()
        offered, self._offered = self._offered, []
        return offered


class Bell:
    """Topics are `ready:NAME` (`ready:` for anyone), `inbox:NAME`, a task's id, and `output:ID`."""

    def __init__(self, bus: Bus) -> None:
        self._ears: defaultdict[str, set[Ear]] = defaultdict(set)
        bus.on(BoardChanged, self.announce)
        bus.on(TaskOutputGrew, lambda grew: self._ring(f"output:{grew.id}"))
        bus.on(Resync, self._ring_all)

    @contextmanager
    def listening(self, *topics: str) -> Iterator[Ear]:
        """Listen first and look afterwards, so that nothing falls in between."""
        ear = Ear()
        for topic in topics:
            self._ears[topic].add(ear)
        try:
            yield ear
        finally:
            for topic in topics:
                self._ears[topic].discard(ear)
                if not self._ears[topic]:
                    del self._ears[topic]

    def announce(self, changed: BoardChanged) -> None:
        for task in changed.tasks:
            self._ring(task.id)
            if task.ready:
                self._ring(f"ready:{task.to}", task)
        for name in changed.inboxes:
            self._ring(f"inbox:{name}")

    def _ring(self, topic: str, offered: Task | None = None) -> None:
        for ear in self._ears.get(topic, ()):
            ear.ring(offered)

    def _ring_all(self, _: Resync) -> None:
        for topic in self._ears:
            self._ring(topic)
