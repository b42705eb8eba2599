"""Tool calls, their results, and the control of calls in flight."""

from typing import Any, ClassVar, Literal

from bus_schema.base import Event, Note, Record, RepeatableRequest, Reply, Request
from bus_schema.catalogue import ToolSpec
from bus_schema.streams import GATEWAY

FailureCode = Literal[
    "invalid",  # the arguments are wrong
    "not_found",
    "refused",  # a rule, a grant or the owner said no
    "not_started",  # it never ran, and may be sent again
    "unknown",  # it may or may not have run
    "stopped",
    "error",
]


class Text(Reply):
    text: str = ""

    def render(self) -> str:
        return self.text


class Image(Reply):
    data: bytes
    media_type: str

    def render(self) -> str:
        return f"{self.media_type}, {len(self.data)} bytes"


class Failure(Reply):
    """Its message names the cause and the next step."""

    code: FailureCode
    message: str

    def render(self) -> str:
        return self.message

    @property
    def outcome(self) -> str:
        return self.code


class NeedsApproval(Reply):
    """The call has not run. The bus hands it to the gateway, which sends it again once the owner agrees."""

    reason: str
    preview: str  # the exact command, or a diff
    digest: str
    kind: str  # calls with an equal kind are what "allow the same for a while" covers
    lasting: str = ""  # what `approve --always` would save, if the request has a lasting form

    def forwarding(self, call: bytes) -> tuple[str, Hold]:
        return GATEWAY, Hold(call, self)


class ToolCall(Request[Reply]):
    audited: ClassVar[bool] = True

    tool: str
    args: dict[str, Any] = {}
    patience: float = 45  # how long the caller waits before the call becomes a job
    ask_for: tuple[str, ...] = ()  # the bridge's `approvals.ask_for`
    wants_progress: bool = False
    relay: dict[str, Any] = {}  # what an MCP server behind the bridge must know of the client

    def describe(self) -> tuple[str, dict[str, Any]]:
        return self.tool, self.args


class ToolList(Reply):
    tools: list[ToolSpec] = []


class ListTools(RepeatableRequest[ToolList]):
    """Asks the gateway what the owner's own agent key may call."""


class RunTool(Request[Reply]):
    """Asks the gateway to call a tool with the owner's own agent key, under the same rules as any agent."""

    sealed_reply: ClassVar[bool] = True

    tool: str
    args: dict[str, Any] = {}


class Progress(Note):
    done: float
    total: float | None = None
    message: str = ""


class Describe(RepeatableRequest[Text]):
    """What the caller should know of a worker or a machine: its part of `get_status`."""


class Hold(Request[Text]):
    """A call that waits for the owner. It is passed on, not answered."""

    call: bytes  # the encoded envelope
    need: NeedsApproval

    @property
    def forwarded_call(self) -> bytes:
        return self.call


class Halt(Event):
    """Stops the calls whose id or key is a subject. The subject `*` is every agent."""

    subjects: tuple[str, ...]
    reason: str


class Resync(Event):
    """Raised inside a process that may have missed events: load snapshots again."""


class Job(Record):
    """A call that is kept, so that its result can be fetched later."""

    id: str
    key: str
    target: str
    tool: str
    sent: float
    title: str
    digest: str  # of the arguments, to tell a retry from a reused `request_id`


class JobStored(Note):
    """The gateway's note to itself that a call is a job. A reply that missed the job's record arrives before it."""


class ReplyStored(Event, tag="JobEnded"):
    id: str  # of the call


class JobOutput(Reply):
    """A page of what a command printed."""

    text: str
    next_offset: int
    size: int  # of all that is kept so far


class ReadOutput(RepeatableRequest[JobOutput]):
    """Fails with `not_found` where the call has no output of its own."""

    call: str
    offset: int = 0  # in bytes; a negative one counts from the end


class SendInput(Request[Text]):
    call: str
    text: str


def job_id(call_id: str) -> str:
    return f"job_{call_id}"
