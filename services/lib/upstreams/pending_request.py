"""One request to a server, and who may hear what the server says meanwhile."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from bus_schema.base import Note
from bus_schema.mcp import LOG_LEVELS, Relay
from services.lib.net.rate_limit import TokenBucket
from services.lib.tools import Failed
from services.lib.upstreams.messages import Json

NOTES_PER_SEC = 200
_NEEDS = {"sampling/createMessage": "sampling", "elicitation/create": "elicitation"}


@dataclass
class Requester:
    """The caller behind a request. It waits for the reply `until` that time, by the monotonic clock."""

    key: str
    relay: Relay
    wants_progress: bool
    notify: Callable[[Note], object]
    until: float

    @cached_property
    def _allowance(self) -> TokenBucket:
        return TokenBucket(NOTES_PER_SEC, NOTES_PER_SEC)

    def send_note(self, note: Note) -> None:
        if self._allowance.take():
            self.notify(note)

    def wants_log(self, level: object) -> bool:
        wanted = self.relay.log_level
        return wanted in LOG_LEVELS and level in LOG_LEVELS[LOG_LEVELS.index(wanted) :]

    def why_not_ask(self, method: str, params: Json) -> str:
        if (need := _NEEDS.get(method)) is None:
            return f"Hawser does not relay {method}"
        declared = self.relay.capabilities.get(need)
        if not isinstance(declared, dict):
            return f"The calling client does not support {need}"
        mode = str(params.get("mode", "form"))
        if need == "elicitation" and mode not in (declared or ("form",)):
            return f"The calling client does not support {mode} elicitation"
        return "The calling client no longer waits for this call" if time.monotonic() > self.until else ""


@dataclass(slots=True, eq=False)
class PendingRequest:
    id: int
    requester: Requester | None
    reply: Json | Failed | None = None
    questions: dict[str, Json] = field(default_factory=dict)
    """The server waits for the caller's answers to these."""
    due: float = math.inf
    _waiter: asyncio.Future[None] | None = None

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def woken(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[None]:
        self._waiter = loop.create_future()
        if self.reply is not None or self.questions:
            self.wake()
        return self._waiter


def sole_owner(requests: Iterable[PendingRequest], lingering: Iterable[str]) -> PendingRequest | None:
    """Returns the one call that a message with no sign of its cause can belong to.

    `lingering` are keys whose calls were given up, which the server may still be working on.
    """
    calls = [(pending, pending.requester.key) for pending in requests if pending.requester]
    if len({*lingering, *(key for _, key in calls)}) != 1:
        return None
    running = [pending for pending, _ in calls if not pending.questions] or [pending for pending, _ in calls]
    return running[0] if len(running) == 1 else None
