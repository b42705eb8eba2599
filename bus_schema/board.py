"""The task board: its records, the owner's requests, and its events. The `task_board` worker serves these."""

from typing import Any, ClassVar, Literal, get_args

import msgspec

from bus_schema.base import Event, Record, RepeatableRequest, Reply, Request

BOARD = "task_board"
EVERYONE = "all"
MAX_TEXT_BYTES = 1 << 20  # of an instruction, a context or a result

Status = Literal["open", "running", "blocked", "done", "failed", "cancelled"]
STATUSES: tuple[Status, ...] = get_args(Status)
FINISHED: tuple[Status, ...] = ("done", "failed", "cancelled")


class Task(Record):
    """A task without its long texts. Both `key` fields say `owner` for the owner and the owner's own key."""

    id: str
    title: str
    status: Status
    sender: str
    sender_key: str
    created: float
    updated: float
    priority: int = 0  # higher goes first
    to: str = ""  # empty: anyone
    after: tuple[str, ...] = ()
    waits_for: tuple[str, ...] = ()  # those of `after` that are not done
    blocked_by: tuple[str, ...] = ()  # those of them that failed or were cancelled
    holder: str = ""  # who has it, or who finished it
    holder_key: str = ""
    claims: int = 0  # how often it was taken
    lease_sec: float = 0
    lease_ends: float = 0  # while it is running
    renewed_by: str = ""  # the id of the key whose calls renew the lease
    watched: bool = False  # its lease is renewed by `hawser work` alone
    lapsed: tuple[str, ...] = ()  # who let a claim run out
    reason: str = ""  # why it is blocked, failed or cancelled
    thread: str = ""  # set for a chat: the id of the conversation's first question
    patient: bool = False  # a chat that stays open though nobody listens
    notes: int = 0
    size: int = 0  # the bytes that it takes in the store

    @property
    def number(self) -> int:
        return int(self.id[1:])

    @property
    def ready(self) -> bool:
        return self.status == "open" and not self.waits_for


class TaskNote(Record):
    author: str  # `board` for the board's own
    key: str
    time: float
    text: str


class TaskTexts(Record):
    instruction: str
    context: str = ""
    result: str = ""  # of a running `hawser work` task: its output so far
    notes: list[TaskNote] = []


class Mail(Record):
    """A message. With `task` and `status` it is the board's report of what `sender` did to that task."""

    id: int
    sender: str
    to: str  # a name, or `all`
    time: float
    text: str
    task: str = ""
    status: str = ""


class BoardReply(Reply, kw_only=True):
    text: str = ""  # as a model reads it

    def render(self) -> str:
        return self.text

    def data(self) -> dict[str, Any]:
        """Every field but the text, also those at their defaults: what REST and `--json` give."""
        return {name: _in_full(value) for name, value in msgspec.structs.asdict(self).items() if name != "text"}


def _in_full(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {name: _in_full(each) for name, each in value.items()}
    return [_in_full(each) for each in value] if isinstance(value, list | tuple) else value


class TaskPage(BoardReply):
    """A page of tasks, newest first."""

    counts: dict[str, int]
    tasks: list[Task] = []
    next_offset: int = 0  # 0 on the last page


class TaskShown(BoardReply):
    task: Task
    texts: TaskTexts | None = None  # left out where a change is confirmed


class MailPage(BoardReply):
    """A page of messages, oldest first."""

    messages: list[Mail] = []
    next_offset: int = 0  # 0 on the last page


class ListTasks(RepeatableRequest[TaskPage]):
    status: Status | None = None
    offset: int = 0  # an earlier page's `next_offset`


class ShowTask(RepeatableRequest[TaskShown]):
    id: str


class AddTask(Request[TaskShown]):
    audited: ClassVar[bool] = True

    instruction: str
    context: str = ""
    priority: int = 0
    to: str = ""
    after: tuple[str, ...] = ()


class ChangeTask(Request[TaskShown]):
    """Adds a note; the status `cancelled` cancels a task, and `open` offers it again."""

    audited: ClassVar[bool] = True

    id: str
    status: Status | None = None
    note: str = ""


class ListMail(RepeatableRequest[MailPage]):
    """The newest messages between all agents, without moving anyone's read position."""

    offset: int = 0  # an earlier page's `next_offset`, for older ones


class PostMail(Request[MailPage]):
    """Sends a message under the caller's name."""

    audited: ClassVar[bool] = True

    to: str
    text: str


class ChatProgress(Reply):
    """A question, and the part of its answer that is new."""

    id: str
    thread: str
    status: Status
    answer: str
    next_offset: int  # in bytes
    holder: str = ""
    notice: str = ""  # that nobody listens, or why there is no answer

    def summary(self) -> str:
        return f"{self.id} {self.status}"


class Assignment(Reply):
    """What `hawser work` is to run. Without an `id` there is nothing."""

    id: str = ""
    claim: int = 0
    sender: str = ""
    thread: str = ""
    prompt: str = ""

    def summary(self) -> str:
        return self.id or "nothing to take"


class BoardChanged(Event):
    tasks: list[Task] = []  # as they are now
    inboxes: tuple[str, ...] = ()  # names that got a message


class TaskOutputGrew(Event):
    id: str
