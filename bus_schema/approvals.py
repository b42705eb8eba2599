"""Approvals and the pause switch. The gateway serves these."""

from bus_schema.base import Event, Record, RepeatableRequest, Reply, Request
from bus_schema.calls import Text

ALWAYS = "always:"
"""In a call's `approved`, this goes before the digest of an answer that is to be saved."""


class Approval(Record):
    id: str
    call: str
    key: str
    label: str
    machine: str
    tool: str
    reason: str
    preview: str
    kind: str
    asked: float
    expires: float
    lasting: str = ""  # what `always` would save


class Allowance(Record):
    """Calls of one kind that a key may make unasked for a while."""

    id: str
    key: str
    label: str
    machine: str
    kind: str
    expires: float


class ApprovalList(Reply):
    waiting: list[Approval] = []
    allowances: list[Allowance] = []


class ListApprovals(RepeatableRequest[ApprovalList]):
    pass


class Approve(Request[Text]):
    id: str
    for_sec: float = 0
    always: bool = False  # The machine that asked also saves the answer as a setting.


class Deny(Request[Text]):
    """Denies a waiting request, or withdraws an allowance."""

    id: str
    reason: str = ""


class ApprovalsChanged(Event):
    pass


class SetPaused(Request[Text]):
    paused: bool


class PauseChanged(Event):
    paused: bool
