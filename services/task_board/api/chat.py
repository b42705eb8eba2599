"""Chat: a question is a task whose result is its answer. These tools are not listed; the chat routes call them."""

import asyncio
import time
from itertools import accumulate
from typing import Annotated

from msgspec.structs import replace

from bus_schema.base import OWNER
from bus_schema.board import FINISHED, AddTask, ChatProgress, Task
from services.lib.bus import Delivery
from services.lib.tools import Args, NotFound, about, tool
from services.task_board.model import render
from services.task_board.model.inputs import addressee, task_id
from services.task_board.model.rules import THE_BOARD
from services.task_board.storage import tasks
from services.task_board.storage.board import Board, wait_ends
from services.task_board.storage.change import Change
from services.task_board.storage.members import key_of
from services.task_board.storage.store import Store

GIVE_UP_SEC = 5
"""A question stays open this long with nobody listening: enough for a worker that was started along with it."""
POLL_SEC = 1
HISTORY_TURNS = 20
HISTORY_LENGTH = 100_000


class AskChat(Args):
    prompt: str
    to: str = ""
    thread: str = ""
    wait: bool = False
    request_id: str = ""


@tool("chat", listed=False)
async def chat_ask(args: AskChat, call: Delivery, board: Board) -> ChatProgress:
    """Puts a question on the board."""
    actor = await board.actor(call)
    thread = (await _own_chat(board.store, call, args.thread)).thread if args.thread else ""
    asked = AddTask(args.prompt, await _history(board.store, thread) if thread else "", to=addressee(args.to))

    async def decide(change: Change) -> ChatProgress:
        task = await tasks.add(change, actor, asked, thread=thread, patient=args.wait)
        notice = "" if await board.presence.anyone_listens(task) else _nobody_listens(task)
        return ChatProgress(task.id, task.thread, task.status, "", 0, notice=notice)

    return await board.answer(call, decide)


class FollowChat(Args):
    id: str
    offset: Annotated[int, about("In bytes", ge=0, le=1 << 30)] = 0
    timeout_sec: Annotated[float, about("Up to 600", ge=0)] | None = None


@tool("chat", listed=False, read_only=True, waits=True)
async def chat_follow(args: FollowChat, call: Delivery, board: Board) -> ChatProgress:
    """Waits for more of a question's answer, or for its end."""
    id = task_id(args.id)
    until = wait_ends(call, args.timeout_sec)
    with board.wakeups.listening(id, f"output:{id}") as waiter:
        while True:
            task = await _own_chat(board.store, call, id)  # It is read first, so a finished task's answer is whole.
            new = await board.store.read("GETRANGE", f"result:{id}", args.offset, -1)
            left = until - time.time()
            if new or task.status in FINISHED or left <= 0:
                answer = new.decode(errors="replace")
                end = args.offset + len(new)
                return ChatProgress(id, task.thread, task.status, answer, end, task.holder, task.reason)
            expires = task.status == "open" and not task.patient
            if expires and time.time() - task.updated > GIVE_UP_SEC and not await board.presence.anyone_listens(task):
                await _give_up(board, task)
            await waiter.wait(min(left, POLL_SEC) if expires else left)


class CancelChat(Args):
    id: str


@tool("chat", listed=False, idempotent=True)
async def chat_cancel(args: CancelChat, call: Delivery, board: Board) -> ChatProgress:
    """Withdraws a question, unless it has been answered."""
    actor = await board.actor(call)

    async def decide(change: Change) -> ChatProgress:
        task = await _own_chat(board.store, call, args.id)
        if task.status not in FINISHED:
            task = await tasks.update(change, actor, task, "cancelled", "", "", board.lease_sec)
        return ChatProgress(task.id, task.thread, task.status, "", 0, task.holder)

    return await board.answer(call, decide)


async def _own_chat(store: Store, call: Delivery, id: str) -> Task:
    id = task_id(id)
    found = await store.tasks([id])
    if not found or not found[0].thread or found[0].sender_key != key_of(call.caller):
        raise NotFound(f"This key has no chat {id}. Leave out the thread to begin a new one.")
    return found[0]


async def _history(store: Store, thread: str) -> str:
    """Returns the latest turns of a conversation, so that any agent can answer the next."""
    turns = await store.tasks(await store.members(f"thread:{thread}", -HISTORY_TURNS, -1))
    turns = [turn for turn in turns if turn.status == "done"]
    lines = []
    for turn, texts in zip(turns, await asyncio.gather(*(store.texts(turn.id) for turn in turns)), strict=True):
        lines += [f"{turn.sender} asked:", *render.quoted(_clipped(texts.instruction))]
        lines += [f"{turn.holder} answered:", *render.quoted(_clipped(texts.result))]
    kept = sum(length < HISTORY_LENGTH for length in accumulate(len(line) + 1 for line in reversed(lines)))
    heading = "The end of the conversation so far:" if kept < len(lines) else "The conversation so far:"
    return "\n".join([heading, *lines[len(lines) - kept :]]) if lines else ""


def _clipped(text: str) -> str:
    most = HISTORY_LENGTH // 3
    return text if len(text) <= most else f"{text[:most]}\n[{len(text) - most} more characters]"


def _nobody_listens(task: Task) -> str:
    who, flag = (f"{task.to} is not", f"--name {task.to} ") if task.to else ("No agent is", "")
    flag += "" if task.sender_key == OWNER.key else f"--from {task.sender_key} "
    return (
        f"{who} listening. Start one with `hawser work {flag}-- claude -p`, "
        "or tell a connected agent to call wait_for_work."
    )


async def _give_up(board: Board, task: Task) -> None:
    async def decide(change: Change) -> None:
        if await board.store.task(task.id) == task:
            change.step.record("board", outcome="unanswered", detail=f"{task.id}: nobody listens")
            await tasks.move(change, THE_BOARD, task, replace(task, status="failed", reason=_nobody_listens(task)), "")

    await board.maintain(decide)


TOOLS = (chat_ask, chat_follow, chat_cancel)
