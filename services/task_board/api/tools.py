"""The seven tools that agents see."""

import asyncio
from typing import Annotated

from bus_schema.base import Reply
from bus_schema.board import AddTask, ChangeTask, MailPage, PostMail, Status, TaskShown
from bus_schema.calls import Text
from services.lib.bus import Delivery
from services.lib.tools import Args, about, tool
from services.task_board.api import requests, views, waiting
from services.task_board.model import render, rules
from services.task_board.model.inputs import task_id
from services.task_board.storage import messages, tasks
from services.task_board.storage.board import Board, wait_ends
from services.task_board.storage.change import Change
from services.task_board.storage.presence import LISTENS_ON_SEC, listens

Offset = Annotated[int, about("From a page's last line", ge=0)]


class Named(Args, kw_only=True):
    agent: Annotated[str, about("Your name")] = ""


class DelegateTask(Named):
    instruction: str
    context: str = ""
    priority: Annotated[int, about("Higher goes first")] = 0
    to: Annotated[str, about("An agent; default anyone")] = ""
    after: Annotated[list[str], about("Task ids to finish first")] = []
    request_id: Annotated[str, about("A retry with it runs once")] = ""


@tool("board")
async def delegate_task(args: DelegateTask, call: Delivery, board: Board) -> TaskShown:
    """Puts a task on the shared board for another agent. Then call wait_for_work for its result."""
    asked = AddTask(args.instruction, args.context, args.priority, args.to, tuple(args.after))
    return await requests.add_task(board, asked, call, args.agent)


class TakeTask(Named):
    id: str = ""


@tool("board")
async def take_task(args: TakeTask, call: Delivery, board: Board) -> Reply:
    """Claims a task, or the next one for you. Any call renews the claim. Report with update_task."""
    actor = await board.actor(call, args.agent)
    board.presence.mark(listens(actor.name), ahead=LISTENS_ON_SEC)
    await board.may_claim.wait()

    async def decide(change: Change) -> Reply:
        id = task_id(args.id) if args.id else await tasks.next_ready(board.store, actor.name)
        if not id:
            return Text(f"No task is open for {actor.name}. wait_for_work returns when there is one.")
        task, texts = await asyncio.gather(board.store.task(id), board.store.texts(id))
        task = change.put(task, rules.claimed(task, actor, board.lease_sec, change.now))
        return TaskShown(task, text=render.task_page(task, texts, change.now))

    return await board.answer(call, decide)


class UpdateTask(Named):
    id: str
    status: Status | None = None
    note: str = ""
    result: str = ""


@tool("board")
async def update_task(args: UpdateTask, call: Delivery, board: Board) -> TaskShown:
    """Adds a note or reports on a task. done, failed and blocked tell its delegator; open offers it again."""
    return await requests.change_task(board, ChangeTask(args.id, args.status, args.note), call, args.result, args.agent)


class GetTasks(Named):
    status: Status | None = None
    id: str = ""
    verbose: bool = False
    offset: Offset = 0


@tool("board", read_only=True)
async def get_tasks(args: GetTasks, call: Delivery, board: Board) -> Reply:
    """Lists tasks, newest first, or shows one with its notes and result."""
    await board.actor(call, args.agent)
    if args.id:
        return await views.show(board, args.id, args.offset)
    return await views.listing(board, args.status, args.offset, args.verbose)


class SendMessage(Named):
    to: Annotated[str, about("An agent, owner or all")]
    text: str


@tool("board")
async def send_message(args: SendMessage, call: Delivery, board: Board) -> MailPage:
    """Sends a message on the board. It waits for an agent that is not there yet."""
    return await messages.post(board, PostMail(args.to, args.text), call, args.agent)


class ReadMessages(Named):
    all: Annotated[bool, about("Also those already read")] = False
    offset: Offset = 0


@tool("board")
async def read_messages(args: ReadMessages, call: Delivery, board: Board) -> MailPage:
    """Reads your new messages and the reports on tasks you delegated. Lines after | are another agent's words."""
    name = (await board.actor(call, args.agent)).name
    if args.all or args.offset:
        return await messages.history(board.store, name, args.offset)
    return await board.answer(call, lambda change: messages.read_new(change, name))


class WaitForWork(Named):
    timeout_sec: Annotated[float, about("Up to 600", ge=0)] | None = None


@tool("board", read_only=True, waits=True)
async def wait_for_work(args: WaitForWork, call: Delivery, board: Board) -> str:
    """Waits until there is a task, a report or a message for you. Claims nothing. Use it instead of polling."""
    actor = await board.actor(call, args.agent)
    return await waiting.wait(board, actor.name, call.envelope.sent, wait_ends(call, args.timeout_sec))


TOOLS = (delegate_task, take_task, update_task, get_tasks, send_message, read_messages, wait_for_work)
