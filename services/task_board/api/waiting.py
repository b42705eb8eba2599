"""Waiting for a task or a message. It claims and consumes nothing, so a dropped connection loses nothing."""

import asyncio
import time

from bus_schema.board import EVERYONE, Task
from services.lib.tools.paging import fill_page
from services.task_board.model import render
from services.task_board.storage import messages
from services.task_board.storage.board import Board
from services.task_board.storage.presence import LISTENS_ON_SEC, heard, listens
from services.task_board.storage.store import Store, ready_index

PREVIEW_BYTES = 3000


async def wait(board: Board, name: str, since: float, until: float) -> str:
    with (
        board.wakeups.listening("ready:", f"ready:{name}", f"inbox:{name}", f"inbox:{EVERYONE}") as waiter,
        board.presence.throughout(heard("name", name), listens(name), linger=LISTENS_ON_SEC),
    ):
        while not (news := await _news(board.store, name)):
            if (left := until - time.time()) <= 0:
                return f"Nothing for {name} yet. Call wait_for_work again to go on waiting."
            for task in await waiter.wait(left):
                if _is_news(task, name, since):
                    return f"{render.task_line(task, time.time())}\nCall take_task to claim it."
        return news


def _is_news(task: Task, name: str, since: float) -> bool:
    """A delegator's own task does not wake it. One made under its name while it waits is another agent's, though."""
    return (task.created if task.sender == name and not task.to else task.updated) >= since


async def _news(store: Store, name: str) -> str:
    for_anyone, own, for_name, (unread, _, more) = await asyncio.gather(
        store.read("ZCARD", ready_index("")),
        store.read("ZCARD", f"offered-by:{name}"),
        store.read("ZCARD", ready_index(name)),
        messages.unread(store, name),
    )
    lines, cut = fill_page((*render.mail_text(mail).split("\n") for mail in unread), PREVIEW_BYTES)
    if cut:
        lines.append("…")
    steps = []
    if unread:
        steps.append(f"{len(unread)}{'+' if more else ''} unread: call read_messages, or the next wait ends at once.")
    if (tasks := for_anyone - own + for_name) > 0:
        steps.append(f"{tasks} open for you: call take_task.")
    return "\n".join([*lines, " ".join(steps)]) if steps else ""
