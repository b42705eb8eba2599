"""Shows and lists tasks, and changes nothing."""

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
    await _refresh_leases(board, [task])
    return TaskShown(task, texts, text=render.task_page(task, texts, time.time(), offset))


async def listing(board: Board, status: Status | None, offset: int, verbose: bool = False) -> TaskPage:
    """`offset` is the number of the newest task to show, so that pages hold still while tasks are added."""
    store = board.store
    limit = VERBOSE_TASKS if verbose else PAGE_TASKS
    index = f"status:{status}" if status else "all"
    # One id beyond the limit tells whether there is a next page.
    newest_first = store.members(index, offset or "+inf", 0, "BYSCORE", "REV", "LIMIT", 0, limit + 1)
    counts, ids = await asyncio.gather(store.counts(), newest_first)
    # A task may have changed its status since the index was read.
    tasks = [task for task in await store.tasks(ids) if status in (None, task.status)]
    page, _ = fill_page(await _entries(board, tasks[:limit], verbose))

    next_offset = 0
    if len(tasks) > len(page):
        next_offset = tasks[len(page)].number
    elif len(ids) > limit:
        next_offset = int(ids[-1].removeprefix("T"))
    footer = f"Board: {render.counts_line(counts)}."
    if next_offset:
        footer += f" More: offset {next_offset}."
    return TaskPage(counts, tasks[: len(page)], next_offset, text="\n".join([*page, footer]))


async def _entries(board: Board, tasks: list[Task], verbose: bool) -> list[str]:
    now = time.time()
    await _refresh_leases(board, tasks)
    if not verbose:
        return [render.task_line(task, now) for task in tasks]
    texts = await asyncio.gather(*(board.store.texts(task.id) for task in tasks))
    return [render.task_page(*each, now, size=VERBOSE_BYTES) for each in zip(tasks, texts, strict=True)]


async def _refresh_leases(board: Board, tasks: list[Task]) -> None:
    """A stored lease is only brought up to date when it seems to have run out."""
    running = [task for task in tasks if task.status == "running"]
    for task, end in zip(running, await asyncio.gather(*map(board.presence.lease_end, running)), strict=True):
        task.lease_ends = end
