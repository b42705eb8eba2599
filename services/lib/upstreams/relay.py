"""Takes one caller's request to a server, and brings back its result.

A server's question for the client always comes back as a result that asks for input, as in revision 2026-07-28.
An older server's call is parked meanwhile, and goes on when the client repeats the request with its answers.
"""

import asyncio
import secrets
import time
from collections.abc import Collection

import msgspec

from bus_schema.base import Reply
from bus_schema.calls import Failure, ToolCall
from bus_schema.mcp import INPUT_SEC, McpError, McpResult, Relay, text_of
from bus_schema.mcp_protocol import INTERNAL_ERROR, INVALID_PARAMS, META
from services.lib.secrets.redact import redact_text
from services.lib.tools import Call, Failed, NotStarted, OutcomeUnknown, digest
from services.lib.upstreams.connection import Connection, Lost
from services.lib.upstreams.messages import STRUCTURED, Json, error_in, object_in
from services.lib.upstreams.normalize import normalize_result
from services.lib.upstreams.pending_request import PendingRequest, Requester
from services.lib.upstreams.upstream import Upstream

MAX_PARKED_PER_KEY = 64
_STATE = "hawser-"


class _Parked(msgspec.Struct):
    key: str
    sent: float
    connection: Connection
    pending: PendingRequest
    expiry: asyncio.TimerHandle


class Relayer:
    def __init__(self) -> None:
        self._parked: dict[str, _Parked] = {}

    async def request(self, upstream: Upstream, method: str, params: Json, call: Call) -> Reply:
        body = call.envelope.body
        name = upstream.server.name
        relay = msgspec.convert(body.relay, Relay)
        patience = body.patience if isinstance(body, ToolCall) else INPUT_SEC
        requester = Requester(call.caller.key, relay, body.wants_progress, call.notify, time.monotonic() + patience)
        continues = relay.state is not None or relay.responses is not None or relay.gives_up
        parked = self._unpark(digest(call.caller.key, name, method, params, relay.state)) if continues else None
        if relay.gives_up:
            if parked:
                parked.connection.abandon(parked.pending)
            return Failure("stopped", relay.gives_up)
        if parked and not parked.connection.stateless:
            connection, pending = parked.connection, parked.pending
            pending.requester = requester
            connection.answer(pending, relay.responses or {})
            await _wait(upstream, connection, pending)
        elif relay.state and relay.state.startswith(_STATE):
            return McpError(INVALID_PARAMS, "This requestState has run out, or belongs to another call. Call again.")
        else:
            if not parked and call.asks_for("server"):  # A call that goes on was approved when it began.
                preview = msgspec.json.format(msgspec.json.encode(params["arguments"])).decode()
                tool = f"{params['name']} of server {name}"
                call.require_approval(f"The owner approves each call to a server: {tool}.", preview, f"server {tool}")
            connection, pending = await _send(upstream, method, params, requester)
        if pending.reply is None:
            state = _STATE + secrets.token_hex(16)
            inputs = {
                id: {"method": each["method"], "params": object_in(each, "params")}
                for id, each in pending.questions.items()
            }
            reply: Reply = McpResult({"resultType": "input_required", "inputRequests": inputs, "requestState": state})
        else:
            reply = _as_reply(upstream, pending.reply)
        if isinstance(reply, McpResult) and reply.needs_input:
            ticket = digest(call.caller.key, name, method, params, reply.result.get("requestState"))
            self._park(ticket, call, connection, pending)
        return reply

    def cancel_parked(self, before: float, keys: Collection[str] | None) -> None:
        """Cancels the parked calls that some keys, or all, sent before that time."""
        for ticket, parked in list(self._parked.items()):
            if parked.sent <= before and (keys is None or parked.key in keys):
                self._give_up(ticket)

    def _park(self, ticket: str, call: Call, connection: Connection, pending: PendingRequest) -> None:
        key = call.caller.key
        self._give_up(ticket)
        own = [each for each, parked in self._parked.items() if parked.key == key]
        if len(own) >= MAX_PARKED_PER_KEY:
            self._give_up(own[0])
        expiry = asyncio.get_running_loop().call_later(INPUT_SEC, self._give_up, ticket)
        self._parked[ticket] = _Parked(key, call.envelope.sent, connection, pending, expiry)

    def _unpark(self, ticket: str) -> _Parked | None:
        if parked := self._parked.pop(ticket, None):
            parked.expiry.cancel()
        return parked

    def _give_up(self, ticket: str) -> None:
        if parked := self._unpark(ticket):
            parked.connection.abandon(parked.pending)


async def _send(
    upstream: Upstream, method: str, params: Json, requester: Requester
) -> tuple[Connection, PendingRequest]:
    """Sends it a second time only if it certainly did not run, as when an HTTP server has forgotten the session."""
    for _ in range(2):
        connection = upstream.connection or await upstream.connected()
        if connection.stateless:
            answers = {"inputResponses": requester.relay.responses, "requestState": requester.relay.state}
            params = params | {name: value for name, value in answers.items() if value is not None}
        pending = connection.start(method, params, requester)
        await _wait(upstream, connection, pending)
        if not (isinstance(pending.reply, NotStarted) and connection.lost.done()):
            break
    return connection, pending


async def _wait(upstream: Upstream, connection: Connection, pending: PendingRequest) -> None:
    seconds = upstream.server.timeout_sec
    try:
        await connection.wait(pending, seconds)
    except asyncio.CancelledError:
        connection.abandon(pending)
        raise
    if pending.reply is None and not pending.questions:
        connection.abandon(pending)
        raise OutcomeUnknown(
            f"Server {upstream.server.name} did not answer in {seconds:g} s, so the call was cancelled. "
            "Check its effects before you repeat it. The owner can raise the server's `timeout_sec`."
        )


def _as_reply(upstream: Upstream, reply: Json | Failed) -> Reply:
    name = upstream.server.name
    redact = upstream.launch.redact
    if isinstance(reply, Lost):
        raise OutcomeUnknown(
            f"Server {name} ended during this call, which was not run again. Check its effects before you repeat it. "
            + redact_text(redact(str(reply)))
        )
    if isinstance(reply, Failed):
        raise type(reply)(f"Server {name}: {redact(str(reply))}")
    if not isinstance(result := reply.get("result"), dict):
        error = redact(error_in(reply))
        code, message = error.get("code"), error.get("message", f"Server {name} sent neither a result nor an error.")
        return McpError(code if type(code) is int else INTERNAL_ERROR, str(message), error.get("data"))
    result = normalize_result(result)
    if object_in(result, "_meta").pop(f"{META}serverInfo", None) and not result["_meta"]:
        del result["_meta"]
    structured = result.pop(STRUCTURED) if isinstance(result.get(STRUCTURED), bytes) else b""
    if not upstream.launch.secrets:
        return McpResult(result, structured=structured)
    if result.get("isError"):
        return McpResult(redact(result | {STRUCTURED: msgspec.json.decode(structured)} if structured else result))
    text = text_of(result)[:20_000]
    redacted = redact(text)
    return McpResult(result, "" if redacted == text else redacted[:1000], structured)
