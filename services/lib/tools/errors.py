"""Failures that a caller is told about. Each message names the cause and the next step.

Failed
├── Invalid          the input is wrong
├── NotFound
├── Refused          a rule, a grant or the owner said no
├── NotStarted       nothing ran; it is safe to try again
└── OutcomeUnknown   it may or may not have run
"""

from bus_schema.calls import Failure, FailureCode, NeedsApproval


class Failed(Exception):
    code: FailureCode = "error"

    @property
    def failure(self) -> Failure:
        return Failure(self.code, str(self))


class Invalid(Failed):
    code = "invalid"


class NotFound(Failed):
    code = "not_found"


class Refused(Failed):
    code = "refused"


class NotStarted(Failed):
    code = "not_started"


class OutcomeUnknown(Failed):
    code = "unknown"


class Held(Exception):
    """The call must wait for the owner. This is no failure."""

    def __init__(self, need: NeedsApproval) -> None:
        self.need = need


class Conflict(Exception):
    """State changed under a step, so nothing was written. This is no failure: the handler is run again."""


def as_exception(failure: Failure) -> Failed:
    kinds = (kind for kind in (Invalid, NotFound, Refused, NotStarted, OutcomeUnknown) if kind.code == failure.code)
    error: Failed = next(kinds, Failed)(failure.message)
    error.code = failure.code
    return error
