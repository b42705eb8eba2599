"""How the board lies in Redis. Every question that a call asks is answered by an index, never by a scan."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec

from bus_schema.board import FINISHED, STATUSES, Mail, Task, TaskNote, TaskTexts
from services.lib.bus import Bus
from services.lib.bus.connection import Argument
from services.lib.tools import Failed, NotFound

FORMAT = 1
PRIORITY_STEP = 1 << 40  # above any task's number

_task = msgspec.msgpack.Decoder(Task).decode
_note = msgspec.msgpack.Decoder(TaskNote).decode
_mail = msgspec.msgpack.Decoder(Mail).decode


class Head(msgspec.Struct):
    """Every change replaces the head and expects the one that it read, so changes happen one after another."""

    format: int = FORMAT
    revision: int = 0  # random, so that no two changes leave the same head
    tasks: int = 0  # the last number given out
    mail: int = 0
    size: int = 0


def ready_index(to: str, sender_key: str = "") -> str:
    return f"ready:{to}:{sender_key}"


def indexes(task: Task) -> dict[str, float]:
    """Names the sorted sets that list a task, with its score in each."""
    found: dict[str, float] = {"all": task.number, f"status:{task.status}": task.number}
    if task.ready:
        rank = task.number - task.priority * PRIORITY_STEP
        found |= {ready_index(task.to): rank, ready_index(task.to, task.sender_key): rank}
        if not task.to:
            found[f"offered-by:{task.sender}"] = rank
    if task.status == "running":
        found |= {"leases": task.lease_ends, f"held:{task.holder_key}": task.number}
    if task.status in FINISHED:
        found["finished"] = task.updated
    else:
        found |= {f"awaiting:{id}": task.number for id in task.waits_for}
        found[f"sent:{task.sender_key}"] = task.number
    if task.thread:
        found[f"thread:{task.thread}"] = task.number
    return found


class Store:
    def __init__(self, bus: Bus) -> None:
        self.bus = bus
        self.key = bus.key

    async def read(self, command: str, name: str, *words: Argument) -> Any:
        return await self.bus.read(command, self.key(name), *words)

    async def strings(self, command: str, name: str, *words: Argument) -> list[str]:
        return [each.decode() for each in await self.read(command, name, *words)]

    async def members(self, index: str, *words: Argument) -> list[str]:
        return await self.strings("ZRANGE", index, *words)

    async def head(self) -> bytes | None:
        stored: bytes | None = await self.read("GET", "head")
        if stored and (found := msgspec.json.decode(stored)["format"]) > FORMAT:
            raise Failed(f"The board is stored in format {found}, and this Hawser reads {FORMAT}. Upgrade Hawser.")
        return stored

    async def tasks(self, ids: Sequence[str]) -> list[Task]:
        """Leaves out the tasks that don't exist."""
        return [_task(each) for each in await self.read("HMGET", "tasks", *ids) if each] if ids else []

    async def task(self, id: str) -> Task:
        if not (found := await self.tasks([id])):
            raise NotFound(f"There is no task {id}. get_tasks lists those there are.")
        return found[0]

    async def texts(self, id: str) -> TaskTexts:
        texts, notes = await asyncio.gather(
            self.bus.read("MGET", *(self.key(part, id) for part in ("instruction", "context", "result"))),
            self.read("LRANGE", f"notes:{id}", 0, -1),
        )
        instruction, context, result = ((text or b"").decode() for text in texts)
        return TaskTexts(instruction, context, result, [_note(each) for each in notes])

    async def counts(self) -> dict[str, int]:
        sizes = await asyncio.gather(*(self.read("ZCARD", f"status:{status}") for status in STATUSES))
        return dict(zip(STATUSES, sizes, strict=True))

    async def mail(self, ids: Sequence[str]) -> list[Mail]:
        return [_mail(each) for each in await self.read("HMGET", "mail", *ids) if each] if ids else []
