"""Who was heard from, which renews leases, and who listens for work. It is stored in batches, off the calls' path."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from bus_schema.board import Task
from services.task_board.storage.store import Store

REFRESH_SEC = 5
"""A call that stays open is marked again this often."""
LISTENS_ON_SEC = 60
"""An agent that waited or worked this lately is taken to come back."""
KEPT_SEC = 86_400

type Mark = tuple[str, str]  # a sorted set, and a member whose score is a time


def heard(kind: str, who: str) -> Mark:
    return "heard", f"{kind}:{who}"


def listens(name: str, sender_key: str = "") -> Mark:
    """`name` takes the tasks of that key, or anyone's."""
    return f"listening:{sender_key}", name


class Presence:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsaved: dict[Mark, float] = {}
        self._open: Counter[Mark] = Counter()
        self._refreshed = 0.0

    def mark(self, *marks: Mark, ahead: float = 0) -> None:
        """A listener counts as one for `ahead` seconds more. That never lengthens a lease."""
        for index, member in marks:
            self._unsaved[index, member] = time.time() + (0 if index == "heard" else ahead)

    @contextmanager
    def throughout(self, *marks: Mark, linger: float = 0) -> Iterator[None]:
        """Keeps marks fresh. A listener stays one for `linger` seconds more, unless its call was cut off."""
        self._open.update(marks)
        self.mark(*marks, ahead=3 * REFRESH_SEC)
        try:
            yield
        except asyncio.CancelledError:
            linger = 0
            raise
        finally:
            self._open -= Counter(marks)
            self.mark(*(mark for mark in marks if mark not in self._open), ahead=linger)

    def refresh(self, lease_sec: float) -> None:
        if time.monotonic() - self._refreshed >= min(REFRESH_SEC, lease_sec / 4):
            self._refreshed = time.monotonic()
            self.mark(*self._open, ahead=3 * REFRESH_SEC)

    async def save(self) -> None:
        if not self._unsaved:
            return
        unsaved, self._unsaved = self._unsaved, {}
        step = self._store.bus.step()
        for (index, member), when in unsaved.items():
            step.write("ZADD", self._store.key(index), when, member)
        for index in {index for index, _ in unsaved}:
            step.write("ZREMRANGEBYSCORE", self._store.key(index), "-inf", time.time() - KEPT_SEC)
            step.write("EXPIRE", self._store.key(index), KEPT_SEC)
        await self._store.bus.commit(step)

    async def lease_end(self, task: Task) -> float:
        by_calls = [heard("name", task.holder), heard("key", task.renewed_by)]
        renewers = [heard("task", task.id)] if task.watched else by_calls
        stored = await self._store.read("ZMSCORE", "heard", *(member for _, member in renewers))
        times = [float(each or 0) for each in stored] + [self._unsaved.get(mark, 0) for mark in renewers]
        return max(task.lease_ends, max(times) + task.lease_sec)

    async def anyone_listens(self, task: Task) -> bool:
        await self.save()
        now = time.time()
        for index, _ in (listens(task.to), listens(task.to, task.sender_key)):
            if task.to:
                found = float(await self._store.read("ZSCORE", index, task.to) or 0) > now
            else:
                found = await self._store.read("ZCOUNT", index, now, "+inf")
            if found:
                return True
        return False
