"""Takes one caller's request to a server, and brings back its result.

A server's question for the client always comes back as a result that asks for input, as in revision 2026-07-28.
An older server's call is parked meanwhile, and goes on when the client repeats the request with its answers.
"""

import asyncio
import secrets
from collections.abc import Collection
from dataclasses import dataclass

import msgspec

from bus_schema.base import Reply
from bus_schema.calls import Failure, ToolCall
from bus_schema.mcp import INPUT_SEC, McpError, McpResult, Relay, text_of
from bus_schema.mcp_protocol import INTERNAL_ERROR, INVALID_PARAMS, META
from services.lib.secrets.redact import redact_text
from services.lib.tools import Call, Failed, NotStarted, OutcomeUnknown
from services.lib.tools.call import digest
from services.lib.upstreams.connection import Connection, Lost
from services.lib.upstreams.messages import STRUCTURED, Json, error_in, part
from services.lib.upstreams.normalize import tidy_result
from services.lib.upstreams.pending_request import Audience, Flight
from services.lib.upstreams.upstream import Upstream

MAX_PARKED_PER_KEY = 64
_STATE = "hawser-"


@dataclass
class _Parked:
    key: str
    sent: float
    connection: Connection
    flight: Flight
    expiry: asyncio.TimerHandle


class Relayer:
    def __init__(self) -> None:
        self._parked: dict[str, _Parked] = {}

    async def request(self, upstream: Upstream, method: str, params: Json, call: Call) -> Reply:
        body, name = call.envelope.body, upstream.server.name
        relay = msgspec.convert(body.relay, Relay)
        patience = body.patience if isinstance(body, ToolCall) else INPUT_SEC
        audience = Audience(call.caller.key, relay, body.wants_progress, call.notify, patience)
        continues = relay.state is not None or relay.responses is not None or relay.gives_up
        parked = self._unpark(digest(call.caller.key, name, method, params, relay.state)) if continues else None
        if relay.gives_up:
            if parked:
                parked.connection.abandon(parked.flight)
            return Failure("stopped", relay.gives_up)
        if parked and not parked.connection.stateless:
            connection, flight = parked.connection, parked.flight
            flight.audience = audience
            connection.answer(flight, relay.responses or {})
            await _wait(upstream, connection, flight)
        elif relay.state and relay.state.startswith(_STATE):
            return McpError(INVALID_PARAMS, "This requestState has run out, or belongs to another call. Call again.")
        else:
            if not parked and call.asks_for("server"):  # A call that goes on was approved when it began.
                preview = msgspec.json.format(msgspec.json.encode(params["arguments"])).decode()
                tool = f"{params['name']} of server {name}"
                call.require_approval(f"The owner approves each call to a server: {tool}.", preview, f"server {tool}")
            connection, flight = await _send(upstream, method, params, audience)
        if flight.reply is None:
            state: str | None = _STATE + secrets.token_hex(16)
            asks = {id: {"method": ask["method"], "params": part(ask, "params")} for id, ask in flight.asks.items()}
            reply: Reply = McpResult({"resultType": "input_required", "inputRequests": asks, "requestState": state})
        else:
            reply = _as_reply(upstream, flight.reply)
        if isinstance(reply, McpResult) and reply.needs_input:
            ticket = digest(call.caller.key, name, method, params, reply.result.get("requestState"))
            self._park(ticket, call, connection, flight)
        return reply

    def halt(self, before: float, keys: Collection[str] | None) -> None:
        """Cancels the parked calls that some keys, or all, sent before that time."""
        for ticket, parked in list(self._parked.items()):
            if parked.sent <= before and (keys is None or parked.key in keys):
                self._give_up(ticket)

    def _park(self, ticket: str, call: Call, connection: Connection, flight: Flight) -> None:
        key = call.caller.key
        self._give_up(ticket)
        if len(own := [each for each, parked in self._parked.items() if parked.key == key]) >= MAX_PARKED_PER_KEY:
            self._give_up(own[0])
        expiry = asyncio.get_running_loop().call_later(INPUT_SEC, self._give_up, ticket)
        self._parked[ticket] = _Parked(key, call.envelope.sent, connection, flight, expiry)

    def _unpark(self, ticket: str) -> _Parked | None:
        if parked := self._parked.pop(ticket, None):
            parked.expiry.cancel()
        return parked

    def _give_up(self, ticket: str) -> None:
        if parked := self._unpark(ticket):
            parked.connection.abandon(parked.flight)


async def _send(upstream: Upstream, method: str, params: Json, audience: Audience) -> tuple[Connection, Flight]:
    """Sends it a second time only if it certainly did not run, as when an HTTP server has forgotten the session."""
    for _ in range(2):
        connection, relay = upstream.connection or await upstream.connected(), audience.relay
        if connection.stateless:
            answers = {"inputResponses": relay.responses, "requestState": relay.state}
            params = params | {name: value for name, value in answers.items() if value is not None}
        flight = connection.start(method, params, audience)
        await _wait(upstream, connection, flight)
        if not (isinstance(flight.reply, NotStarted) and connection.lost.done()):
            break
    return connection, flight


async def _wait(upstream: Upstream, connection: Connection, flight: Flight) -> None:
    seconds = upstream.server.timeout_sec
    try:
        await connection.wait(flight, seconds)
    except asyncio.CancelledError:
        connection.abandon(flight)
        raise
    if flight.reply is None and not flight.asks:
        connection.abandon(flight)
        raise OutcomeUnknown(
            f"Server {upstream.server.name} did not answer in {seconds:g} s, so the call was cancelled. "
            "Check its effects before you repeat it. The owner can raise the server's `timeout_sec`."
        )


def _as_reply(upstream: Upstream, reply: Json | Failed) -> Reply:
    name, hide = upstream.server.name, upstream.launch.hide
    if isinstance(reply, Lost):
        raise OutcomeUnknown(
            f"Server {name} ended during this call, which was not run again. Check its effects before you repeat it. "
            + redact_text(hide(str(reply)))
        )
    if isinstance(reply, Failed):
        raise type(reply)(f"Server {name}: {hide(str(reply))}")
    if not isinstance(result := reply.get("result"), dict):
        error = hide(error_in(reply))
        code, message = error.get("code"), error.get("message", f"Server {name} sent neither a result nor an error.")
        return McpError(code if type(code) is int else INTERNAL_ERROR, str(message), error.get("data"))
    result = tidy_result(result)
    if part(result, "_meta").pop(f"{META}serverInfo", None) and not result["_meta"]:
        del result["_meta"]
    structured = result.pop(STRUCTURED) if isinstance(result.get(STRUCTURED), bytes) else b""
    if not upstream.launch.secrets:
        return McpResult(result, structured=structured)
    if result.get("isError"):
        return McpResult(hide(result | {STRUCTURED: msgspec.json.decode(structured)} if structured else result))
    text = text_of(result)[:20_000]
    return McpResult(result, "" if (hidden := hide(text)) == text else hidden[:1000], structured)
