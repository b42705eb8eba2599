"""All that one worker or machine serves, and the one way a request reaches its handler."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from bus_schema.base import Caller, Reply, Request
from bus_schema.calls import Describe, Failure, Text, ToolCall
from bus_schema.catalogue import Offer, ToolSpec
from services.lib.tools.call import Call
from services.lib.tools.errors import Conflict, Failed, Held, Invalid, NotFound, Refused
from services.lib.tools.tool import Tool

log = logging.getLogger(__name__)

type Runner = Callable[[dict[str, Any], Any], Awaitable[Reply | str]]


class Part(msgspec.Struct):
    """One part's share of the offer. See `Offer` for the fields."""

    tools: list[tuple[ToolSpec, Runner]] = []
    facts: dict[str, str] = {}
    warnings: list[str] = []
    extra: Any = None
    describe: Callable[[Caller], Awaitable[str]] | None = None


def bind[S](state: S, *tools: Tool[S]) -> list[tuple[ToolSpec, Runner]]:
    """Gives tools their state, and makes each check its arguments."""

    def run(tool: Tool[S], args: dict[str, Any], call: Call) -> Awaitable[Reply | str]:
        try:
            return tool.function(msgspec.convert(args, tool.arguments), call, state)
        except msgspec.ValidationError as error:
            fault, _, argument = str(error).rpartition(" - at ")  # The fault may quote a value of any length.
            said = f"{fault[:200]} - at {argument[:200]}" if fault else argument[:200]
            raise Invalid(f"Bad arguments for {tool.spec.name}: {said}.".replace("$.", "")) from None

    return [(tool.spec, partial(run, tool)) for tool in tools]


class Toolbox:
    def __init__(self) -> None:
        self.changed = asyncio.Event()
        """This is set when the offer may have changed. Whoever announces the offer clears it."""
        self._parts: dict[str, Part] = {}
        self._tools: dict[str, tuple[ToolSpec, Runner]] = {}
        self._handlers: dict[type, Callable[[Any, Any], Awaitable[Reply | str]]] = {
            ToolCall: self._call_tool,
            Describe: self._describe,
        }

    def put(self, name: str, part: Part) -> None:
        """Adds a part, or replaces it. Of two tools with one name, a built-in one is served, or else the earlier."""
        self._parts[name] = part
        self._tools = {}
        entries = [*each.tools for each in self._parts.values()]
        for spec, run in sorted(entries, key=lambda entry: entry[0].grant == "tools" or bool(entry[0].server)):
            self._tools.setdefault(spec.name, (spec, run))
        self.changed.set()

    def on[Q: Request[Any], C: Call](self, kind: type[Q], handler: Callable[[Q, C], Awaitable[Reply | str]]) -> None:
        """Serves a typed request. Agents can't send one: only the owner and other workers do."""
        self._handlers[kind] = handler

    def offer(self, target: str) -> Offer:
        parts = self._parts.values()
        return Offer(
            target,
            tools=[spec for spec, _ in self._tools.values()],
            facts={**part.facts for part in parts},
            warnings=[*part.warnings for part in parts],
            extras={name: part.extra for name, part in self._parts.items() if part.extra is not None},
        )

    def is_repeatable(self, request: Request[Any]) -> bool:
        if isinstance(request, ToolCall):
            return request.tool in self._tools and self._tools[request.tool][0].read_only
        return request.repeatable

    async def handle(self, call: Call) -> Reply:
        """Always ends in a reply, unless it must run again or the process is shutting down."""
        request = call.envelope.body
        try:
            if type(request) not in self._handlers:
                raise NotFound(f"{call.envelope.target} does not serve {type(request).__name__}.")
            reply = await self._handlers[type(request)](request, call)
        except Failed as error:
            return error.failure
        except Held as held:
            return held.need
        except asyncio.CancelledError:
            if not call.stop_reason:
                raise
            return Failure("stopped", f"Stopped: {call.stop_reason}.")
        except Conflict:
            raise
        except Exception as error:
            log.exception("a handler crashed", extra={"call": call.id})
            return Failure("error", f"Hawser failed inside ({type(error).__name__}). Its log has call {call.id}.")
        return Text(reply) if isinstance(reply, str) else reply

    async def _call_tool(self, request: ToolCall, call: Call) -> Reply | str:
        if request.tool not in self._tools:
            raise NotFound(f"{request.tool} is not offered there now. See get_status for what is.")
        spec, run = self._tools[request.tool]
        if spec.grant and spec.grant not in call.caller.grants:
            raise Refused(f"{spec.name} needs the grant {spec.grant!r}. Ask the owner for a key that has it.")
        return await run(request.args, call)

    async def _describe(self, request: Describe, call: Call) -> str:
        said = [await part.describe(call.caller) for part in list(self._parts.values()) if part.describe]
        return "\n".join(filter(None, said))
