"""Who may do what to a task, and what it is afterwards."""

import msgspec
from msgspec.structs import replace

from bus_schema.base import OWNER
from bus_schema.board import FINISHED, Status, Task
from services.lib.tools import Invalid, Refused

MAX_LAPSES = 3


class Actor(msgspec.Struct, frozen=True):
    name: str
    key: str  # `owner` for the owner and the owner's own key
    caller: str = ""  # the id of the key that really calls

    def holds(self, task: Task) -> bool:
        return (task.holder, task.holder_key) == (self.name, self.key)

    def manages(self, task: Task) -> bool:
        return self.key in (task.sender_key, OWNER.key)


THE_BOARD = Actor("board", "")


def describe_status(task: Task) -> str:
    """Says where a task stands, as the end of a sentence."""
    if task.status == "running":
        return f"held by {task.holder}"
    return f"waiting for {', '.join(task.waits_for)}" if task.status == "open" and task.waits_for else task.status


def claimed(task: Task, actor: Actor, lease_sec: float, now: float, watched: bool = False) -> Task:
    if task.status == "running" and actor.holds(task):  # Two agents may share a name, and only one may win.
        raise Refused(
            f"{task.id} is held by {task.holder}. That is your name: if you took it, go on, and get_tasks with its id "
            "shows it again. If not, pass another name as `agent`."
        )
    if not (task.ready or (task.status == "blocked" and actor.holds(task))):
        raise Refused(f"{task.id} is {describe_status(task)}. Call take_task without an id for the next one.")
    if task.to not in ("", actor.name):
        raise Refused(f"{task.id} is for {task.to}, and you are {actor.name}. Call take_task without an id.")
    held = replace(task, status="running", holder=actor.name, holder_key=actor.key, reason="", claims=task.claims + 1)
    return replace(held, lease_sec=lease_sec, lease_ends=now + lease_sec, watched=watched, renewed_by=actor.caller)


def released(task: Task) -> Task:
    return replace(task, status="open", holder="", holder_key="", reason="", lease_ends=0, watched=False)


def lapsed(task: Task) -> Task:
    free = replace(released(task), lapsed=(*task.lapsed, task.holder))
    if len(free.lapsed) >= MAX_LAPSES:
        return replace(free, status="failed", reason=f"It was abandoned {len(free.lapsed)} times.")
    return free


def updated(task: Task, actor: Actor, status: Status | None, reason: str, lease_sec: float, now: float) -> Task:
    """Returns the task after a report. Without a status the report is only a note."""
    holds = actor.holds(task)
    manages = actor.manages(task)
    as_delegator = manages and actor.name in (task.sender, OWNER.label) and status in (None, "open", "cancelled")
    if actor.name in task.lapsed and not holds and not as_delegator:
        again = " Take it again with take_task before you report." if task.ready else " Leave it."
        raise Refused(f"Your claim on {task.id} lapsed, and it is now {describe_status(task)}.{again}")
    if status is None or (status == task.status and (holds or (manages and status in ("open", "cancelled")))):
        return task
    if status == "open" and manages and task.status != "done":
        still_awaited = tuple(id for id in task.waits_for if id not in task.blocked_by)
        forgiven = () if task.status == "failed" else task.lapsed
        return replace(released(task), waits_for=still_awaited, blocked_by=(), lapsed=forgiven)
    if task.status in FINISHED:
        raise Refused(f"{task.id} is already {task.status}, so nothing was changed. Leave it.")
    if status == "cancelled":
        if not manages:
            raise Refused(f"Only {task.sender} or the owner can cancel {task.id}. Its holder can report it failed.")
        return replace(task, status=status, reason=reason, lease_ends=0, blocked_by=())
    if not holds:
        step = "Take it with take_task first." if task.ready else "You can add a note, without a status."
        raise Refused(f"{task.id} is {describe_status(task)}, and only its holder can report it {status}. {step}")
    if status == "open":
        return released(task)
    if status == "running":
        return claimed(task, actor, lease_sec, now)
    if status == "blocked" and not reason:
        raise Invalid("Say in `note` what blocks it, and call again.")
    if status == "blocked" and task.thread:  # Whoever asked is waiting at a terminal, and can't unblock it.
        status = "failed"
    return replace(task, status=status, reason="" if status == "done" else reason, lease_ends=0)


def apply_prerequisite(task: Task, prerequisite: Task) -> Task:
    """Returns an unfinished task, brought up to date with the status of one of its `after` tasks."""
    id = prerequisite.id
    waits_for = tuple(each for each in task.waits_for if each != id or prerequisite.status != "done")
    broken = prerequisite.status in ("failed", "cancelled")
    blocked_by = tuple(each for each in waits_for if (broken if each == id else each in task.blocked_by))
    reason = f"It comes after {', '.join(blocked_by)}, which failed or was cancelled." if blocked_by else ""
    status: Status = "blocked" if blocked_by else "open"
    return replace(task, status=status, waits_for=waits_for, blocked_by=blocked_by, reason=reason)
