"""One request to a server, and who may hear what the server says meanwhile."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable

from bus_schema.base import Note
from bus_schema.mcp import LOG_LEVELS, Relay
from services.lib.tools import Failed
from services.lib.upstreams.messages import Json

NOTES_PER_SEC = 200
_NEEDS = {"sampling/createMessage": "sampling", "elicitation/create": "elicitation"}


class Audience:
    """The caller behind a request."""

    __slots__ = ("_notes", "_notify", "_second", "key", "relay", "until", "wants_progress")

    def __init__(
        self, key: str, relay: Relay, wants_progress: bool, notify: Callable[[Note], object], patience: float
    ) -> None:
        self.key, self.relay, self.wants_progress, self._notify = key, relay, wants_progress, notify
        self.until = time.monotonic() + patience
        self._second = self._notes = 0

    def tell(self, note: Note) -> None:
        if (second := int(time.monotonic())) != self._second:
            self._second, self._notes = second, 0
        self._notes += 1
        if self._notes <= NOTES_PER_SEC:
            self._notify(note)

    def hears(self, level: object) -> bool:
        wanted = self.relay.log_level
        return wanted in LOG_LEVELS and level in LOG_LEVELS[LOG_LEVELS.index(wanted) :]

    def why_not_ask(self, method: str, params: Json) -> str:
        if (need := _NEEDS.get(method)) is None:
            return f"Hawser does not relay {method}"
        declared = self.relay.capabilities.get(need)
        if not isinstance(declared, dict):
            return f"The calling client does not support {need}"
        if need == "elicitation" and (mode := str(params.get("mode", "form"))) not in (declared or ("form",)):
            return f"The calling client does not support {mode} elicitation"
        return "The calling client no longer waits for this call" if time.monotonic() > self.until else ""


class Flight:
    __slots__ = ("_waiter", "asks", "audience", "due", "id", "reply")

    def __init__(self, id: int, audience: Audience | None) -> None:
        self.id, self.audience = id, audience
        self.reply: Json | Failed | None = None
        self.asks: dict[str, Json] = {}
        """The server's open questions."""
        self.due = math.inf
        self._waiter: asyncio.Future[None] | None = None

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def woken(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[None]:
        self._waiter = loop.create_future()
        if self.reply is not None or self.asks:
            self.wake()
        return self._waiter


def sole_owner(flights: Iterable[Flight], lingering: Iterable[str]) -> Flight | None:
    """The one call that a message with no sign of its cause can belong to.

    `lingering` are keys whose calls were given up, which the server may still be working on.
    """
    calls = [(flight, flight.audience.key) for flight in flights if flight.audience]
    if len({*lingering, *(key for _, key in calls)}) != 1:
        return None
    running = [flight for flight, _ in calls if not flight.asks] or [flight for flight, _ in calls]
    return running[0] if len(running) == 1 else None
