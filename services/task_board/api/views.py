"""Looking at tasks. It changes nothing."""

import asyncio
import time

from bus_schema.board import Status, Task, TaskPage, TaskShown
from services.lib.tools.paging import fill_page
from services.task_board.model import render
from services.task_board.model.inputs import task_id
from services.task_board.storage.board import Board

PAGE_TASKS = 50
VERBOSE_TASKS = 10
VERBOSE_BYTES = 2000


async def show(board: Board, id: str, offset: int = 0) -> TaskShown:
    id = task_id(id)
    task, texts = await asyncio.gather(board.store.task(id), board.store.texts(id))
    await _renew(board, [task])
    return TaskShown(task, texts, text=render.task_page(task, texts, time.time(), offset))


async def listing(board: Board, status: Status | None, offset: int, verbose: bool = False) -> TaskPage:
    """`offset` is the number of the newest task to show, so that pages hold still while tasks are added."""
    store, most = board.store, VERBOSE_TASKS if verbose else PAGE_TASKS
    index = f"status:{status}" if status else "all"
    counts, ids = await asyncio.gather(
        store.counts(), store.members(index, offset or "+inf", 0, "BYSCORE", "REV", "LIMIT", 0, most + 1)
    )
    tasks, now = [task for task in await store.tasks(ids) if status in (None, task.status)], time.time()
    await _renew(board, tasks[:most])
    if verbose:
        texts = await asyncio.gather(*(store.texts(task.id) for task in tasks[:most]))
        entries = [render.task_page(*each, now, size=VERBOSE_BYTES) for each in zip(tasks, texts, strict=False)]
    else:
        entries = [render.task_line(task, now) for task in tasks[:most]]
    page, _ = fill_page(entries)
    following = tasks[len(page)].number if len(tasks) > len(page) else int(ids[-1][1:]) if len(ids) > most else 0
    last = f"Board: {render.counts_line(counts)}." + (f" More: offset {following}." if following else "")
    return TaskPage(counts, tasks[: len(page)], following, text="\n".join([*page, last]))


async def _renew(board: Board, tasks: list[Task]) -> None:
    """A stored lease is only brought up to date when it seems to have run out."""
    running = [task for task in tasks if task.status == "running"]
    for task, end in zip(running, await asyncio.gather(*map(board.presence.lease_end, running)), strict=True):
        task.lease_ends = end
