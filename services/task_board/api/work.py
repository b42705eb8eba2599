"""The board's side of `hawser work`. These tools are not listed.

A claim made here is named by its number, so that two processes under one name can't be mistaken for each other,
and only `work_watch` renews it, so that it lapses soon after its process dies.
"""

import asyncio
import time
from functools import partial
from typing import Annotated, Literal

from bus_schema.base import OWNER
from bus_schema.board import MAX_TEXT_BYTES, Assignment, Task, TaskOutputGrew, TaskTexts
from bus_schema.calls import Text
from services.lib.bus import Delivery
from services.lib.tools import Invalid, Refused, about, tool
from services.task_board.api.tools import Named
from services.task_board.model import rules
from services.task_board.model.inputs import task_id
from services.task_board.model.rules import Actor
from services.task_board.storage import tasks
from services.task_board.storage.board import Board, wait_ends
from services.task_board.storage.change import Change
from services.task_board.storage.presence import heard, listens

LEASE_SEC = 60
BETWEEN_CALLS_SEC = 3


class Working(Named, kw_only=True):
    senders: Annotated[list[str], about("Keys whose tasks it takes, beside the owner's", max_length=100)] = []
    timeout_sec: Annotated[float, about("Up to 600", ge=0)] | None = None

    @property
    def trusted(self) -> list[str]:
        return list(dict.fromkeys([OWNER.key, *filter(None, self.senders)]))


class WorkTake(Working):
    claim: bool = True


@tool("board", listed=False, waits=True)
async def work_take(args: WorkTake, call: Delivery, board: Board) -> Assignment:
    """Claims the next task of the owner or of these keys. With none, it waits for one and returns without it."""
    actor = await board.actor(call, args.agent)
    until = wait_ends(call, args.timeout_sec)
    next_ready = partial(tasks.next_ready, board.store, actor.name, args.trusted)

    async def decide(change: Change) -> Assignment:
        if not (id := await next_ready()):
            return Assignment()
        task, texts = await asyncio.gather(board.store.task(id), board.store.texts(id))
        lease = min(board.lease_sec, LEASE_SEC)
        task = change.put(task, rules.claimed(task, actor, lease, change.now, watched=True))
        return Assignment(id, task.claims, task.sender, task.thread, prompt_of(task, texts, args.trusted))

    with (
        board.wakeups.listening("ready:", f"ready:{actor.name}") as waiter,
        board.presence.throughout(*(listens(actor.name, key) for key in args.trusted), linger=BETWEEN_CALLS_SEC),
    ):
        if args.claim and await next_ready():
            await board.may_claim.wait()
            return await board.answer(call, decide)
        # A claim made late in a wait could go to a process that is gone.
        while (left := until - time.time()) > 0:
            await waiter.wait(left)
            if await next_ready():
                break
        return Assignment()


def prompt_of(task: Task, texts: TaskTexts, trusted: list[str]) -> str:
    """Anybody can add a note to a task, so only those of trusted keys reach a command that is not confined."""
    parts = [texts.context, texts.instruction] if task.thread else [texts.instruction, texts.context]
    parts += [f"Note by {note.author}: {note.text}" for note in texts.notes if note.key in trusted]
    return "\n\n".join(filter(None, parts))


class WorkWatch(Working):
    id: str
    claim: int


@tool("board", listed=False, read_only=True, waits=True)
async def work_watch(args: WorkWatch, call: Delivery, board: Board) -> str:
    """Keeps a claim alive while it waits, and fails as soon as the claim has ended."""
    actor = await board.actor(call, args.agent)
    id = task_id(args.id)
    until = wait_ends(call, args.timeout_sec)
    with board.wakeups.listening(id) as waiter:
        _require_held(await board.store.task(id), actor, args.claim)
        marks = [heard("task", id), *(listens(actor.name, key) for key in args.trusted)]
        with board.presence.throughout(*marks, linger=BETWEEN_CALLS_SEC):
            while (left := until - time.time()) > 0:
                await waiter.wait(left)
                _require_held(await board.store.task(id), actor, args.claim)
    return f"{id} is still yours."


class WorkReport(Named):
    id: str
    claim: int
    offset: Annotated[int, about("Where `output` begins, in bytes", ge=0)] = 0
    output: str = ""
    status: Literal["done", "failed", "open"] | None = None
    note: str = ""


@tool("board", listed=False, idempotent=True)
async def work_report(args: WorkReport, call: Delivery, board: Board) -> Text:
    """Adds a command's output to its task's result, and with a status ends the claim. It is safe to repeat."""
    actor = await board.actor(call, args.agent)
    id = task_id(args.id)

    async def decide(change: Change) -> Text:
        task, size = await asyncio.gather(board.store.task(id), board.store.read("STRLEN", f"result:{id}"))
        if (task.status, task.claims) == (args.status, args.claim) and actor.holds(task):
            return Text(f"{id} is {task.status}.")
        _require_held(task, actor, args.claim)
        output = args.output.encode()
        if args.offset + len(output) <= size:
            output = b""
        elif args.offset != size or size + len(output) > MAX_TEXT_BYTES:
            raise Invalid(f"The output of {id} goes on at byte {size}, and ends by byte {MAX_TEXT_BYTES}.")
        if not args.status:
            if output:
                change.write("APPEND", f"result:{id}", output)
                change.put(task, task, len(output), quietly=True)
                change.step.publish(TaskOutputGrew(id))
            return Text(f"{id} has {size + len(output)} bytes of output.")
        whole = (await board.store.read("GET", f"result:{id}") or b"") + output
        status = "failed" if args.status == "open" and task.thread and size else args.status  # See `tasks.lapse`.
        result = "" if status == "open" else whole.decode()
        task = await tasks.update(change, actor, task, status, args.note, result, board.lease_sec)
        return Text(f"{id} is {task.status}.")

    return await board.answer(call, decide)


def _require_held(task: Task, actor: Actor, claim: int) -> None:
    if (task.status, task.claims) != ("running", claim) or not actor.holds(task):
        raise Refused(f"This claim has ended: {task.id} is {rules.describe_status(task)}.")


TOOLS = (work_take, work_watch, work_report)
