"""What can happen to tasks. Each function reads what it needs and adds its writes to a change."""

import asyncio
from collections.abc import Sequence
from functools import reduce

from msgspec.structs import replace

from bus_schema.board import FINISHED, AddTask, Status, Task
from services.lib.runtime.text import one_line
from services.lib.tools import Invalid, NotFound, Refused
from services.task_board.model import rules
from services.task_board.model.inputs import MAX_NOTE_BYTES, addressee, checked, task_id
from services.task_board.model.rules import THE_BOARD, Actor
from services.task_board.storage.change import Change
from services.task_board.storage.store import Store, ready_index

MAX_PRIORITY = 1000
MAX_AFTER = 100
MAX_DEPENDENTS = 1000
MAX_NOTES = 200
REPORT_LENGTH = 2000


async def add(change: Change, actor: Actor, asked: AddTask, thread: str | None = None, patient: bool = False) -> Task:
    """With `thread` the task is a question in that conversation, or in a new one if it is empty."""
    texts = {
        "instruction": checked("instruction", asked.instruction, required=True),
        "context": checked("context", asked.context),
    }
    if abs(asked.priority) > MAX_PRIORITY:
        raise Invalid(f"A priority is from -{MAX_PRIORITY} to {MAX_PRIORITY}; higher goes first.")
    size = sum(len(text.encode()) for text in texts.values())
    change.require_room(size)
    prerequisites = await _prerequisites(change.store, asked.after)
    change.head.tasks += 1
    id = f"T{change.head.tasks}"
    after = tuple(each.id for each in prerequisites)
    task = Task(id, one_line(asked.instruction.strip()), "open", actor.name, actor.key, change.now, change.now)
    task = replace(task, priority=asked.priority, to=addressee(asked.to), after=after, waits_for=after)
    if thread is not None:
        task = replace(task, thread=thread or id, patient=patient)
    task = reduce(rules.apply_prerequisite, prerequisites, task)
    for part, text in texts.items():
        if text:
            change.write("SET", f"{part}:{id}", text)
    return change.put(None, task, size)


async def _prerequisites(store: Store, after: Sequence[str]) -> list[Task]:
    if len(after) > MAX_AFTER:
        raise Invalid(f"A task comes after {MAX_AFTER} others at most. Put tasks in between that gather them.")
    if not after:
        return []
    ids = list(dict.fromkeys(map(task_id, after)))
    found, loads = await asyncio.gather(
        store.tasks(ids), asyncio.gather(*(store.read("ZCARD", f"awaiting:{id}") for id in ids))
    )
    for id, load in zip(ids, loads, strict=True):
        if all(task.id != id for task in found):
            raise NotFound(f"`after` names {id}, which does not exist. A task can only come after earlier ones.")
        if load >= MAX_DEPENDENTS:
            raise Refused(f"{MAX_DEPENDENTS} tasks wait for {id} already, the limit. Delegate this when it is done.")
    return found


async def next_ready(store: Store, name: str, sender_keys: Sequence[str] = ("",)) -> str:
    """Returns the id of the task that is next for `name`, by priority and then age, or "" if there is none."""
    queues = [ready_index(to, key) for to in ("", name) for key in sender_keys]
    firsts = await asyncio.gather(*(store.read("ZRANGE", queue, 0, 0, "WITHSCORES") for queue in queues))
    ranked = [(float(rank), id.decode()) for id, rank in filter(None, firsts)]
    return min(ranked)[1] if ranked else ""


async def update(
    change: Change, actor: Actor, task: Task, status: Status | None, note: str, result: str, lease_sec: float
) -> Task:
    checked("note", note, MAX_NOTE_BYTES)
    if checked("result", result) and status not in ("done", "failed", "blocked"):
        raise Invalid("A result goes with the status done, failed or blocked. For progress, use `note`.")
    if not status and not note.strip():
        raise Invalid("Nothing to change. Give a status, a note or both.")
    new = rules.updated(task, actor, status, one_line(note or result, 200), lease_sec, change.now)
    if new is task:
        if result and result.encode() != await change.store.read("GET", f"result:{task.id}"):
            raise Refused(f"{task.id} is already {task.status} with another result. Add a note, without a status.")
        if not note or (status in FINISHED and actor.holds(task)):  # The holder repeats its report.
            return task
        if task.notes >= MAX_NOTES:
            raise Refused(f"{task.id} has {MAX_NOTES} notes, the limit. Its status can still be changed.")
        change.require_room(len(note))
    if task.status == "cancelled" and new.status == "open":  # It has not followed its `after` tasks meanwhile.
        prerequisites = await change.store.tasks(new.waits_for)
        new = reduce(
            rules.apply_prerequisite, prerequisites, replace(new, waits_for=tuple(each.id for each in prerequisites))
        )
    grown = 0
    if result or (new.status in ("open", "running") and new.status != task.status):
        grown = await _replace_result(change, task, result)
    if note:
        new = change.note(new, actor, note)
    return await move(change, actor, task, new, "\n".join(filter(None, (note, result))), grown)


async def _replace_result(change: Change, task: Task, result: str) -> int:
    before: int = await change.store.read("STRLEN", f"result:{task.id}")
    change.write("SET", f"result:{task.id}", result)
    return len(result.encode()) - before


async def lapse(change: Change, task: Task, why: str) -> None:
    new = rules.lapsed(task)
    grown = 0
    if task.thread and await change.store.read("STRLEN", f"result:{task.id}"):
        # Part of the answer is on somebody's screen, and another can't be joined to it.
        new = replace(new, status="failed", reason=f"{task.holder} went away in the middle of its answer.")
    elif new.status == "open":
        grown = await _replace_result(change, task, "")
    detail = f"The claim of {task.holder} lapsed: {why}."
    change.step.record("board", outcome="lapsed", detail=f"{task.id}: {detail}", data={"status": new.status})
    await move(change, THE_BOARD, task, change.note(new, THE_BOARD, detail), new.reason, grown)


async def withdraw(change: Change, task: Task, why: str) -> None:
    """Cancels it in its delegator's name, so that only its holder is told."""
    delegator = Actor(task.sender, task.sender_key)
    cancelled = rules.updated(task, delegator, "cancelled", why, 0, change.now)
    await move(change, delegator, task, change.note(cancelled, THE_BOARD, why), why)


async def move(change: Change, actor: Actor, old: Task, new: Task, report: str, grown: int = 0) -> Task:
    """Stores a task, tells those whom its new status concerns, and lets the tasks that wait for it follow."""
    new = change.put(old, new, grown)
    if new.status == old.status:
        return new
    if len(report) > REPORT_LENGTH:
        report = report[:REPORT_LENGTH] + "…"
    told = set[str]()
    if new.status in ("done", "failed", "blocked") and not new.thread:
        told.add(new.sender)
    elif new.status == "cancelled" and not new.thread:
        told |= {new.sender} - {actor.name}
    if old.holder and not old.watched and old.status not in FINISHED and actor != THE_BOARD:
        told |= {old.holder} - {actor.name}
    for name in sorted(told):
        change.send(actor.name, name, report, new)
    if new.status in FINISHED or old.status in FINISHED:
        for waiting in await change.store.tasks(await change.store.members(f"awaiting:{new.id}", 0, -1)):
            if (moved := rules.apply_prerequisite(waiting, new)) != waiting:
                await move(change, THE_BOARD, waiting, moved, moved.reason)
    return new
