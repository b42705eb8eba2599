"""MCP over Streamable HTTP, for every revision.

The SDK's transport keeps one reply mode for all requests, and mixes up overlapping requests with one id. So the
framing is done here, and the SDK supplies each revision's rules.
"""

import asyncio
import logging

import msgspec
from starlette.types import Receive, Scope, Send

from bus_schema.keys import KeysChanged
from bus_schema.mcp_protocol import HANDSHAKE_REVISIONS, INTERNAL_ERROR, INVALID_REQUEST, META, STATELESS_REVISION
from services.gateway.calls.context import Gateway
from services.gateway.mcp import revisions
from services.gateway.mcp.jsonrpc import Json, Message, RpcError, id_in, member, parse
from services.gateway.mcp.methods import perform
from services.gateway.mcp.request_context import RequestContext
from services.gateway.mcp.response import McpResponse
from services.gateway.mcp.sessions import Handshake, Session, Sessions, client_name, read_handshake
from services.gateway.mcp.subscriptions import Subscriptions
from services.gateway.mcp.views import Views

log = logging.getLogger(__name__)

type Headers = dict[bytes, bytes]
type Outcome = tuple[Json | list[Json] | None, int]  # the answer, and its HTTP status

SESSION_HEADER = b"mcp-session-id"
REVISION_HEADER = b"mcp-protocol-version"
STREAM_QUERY = b"stream="
MAX_BATCH = 32
_WITH_SESSION = {None, *(revision.encode() for revision in HANDSHAKE_REVISIONS)}


class McpEndpoint:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._sessions = Sessions()
        self._views = Views(gateway)
        self._subscriptions = Subscriptions(gateway, self._views)
        gateway.bus.on(KeysChanged, self._forget_ended)

    def _forget_ended(self, change: KeysChanged) -> None:
        if change.ended:
            for key in change.ids:
                self._sessions.forget(key)
                self._views.forget(key)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers: Headers = dict(scope["headers"])
        response = McpResponse(receive, send, can_stream=b"text/event-stream" in headers.get(b"accept", b""))
        handle = self._post if scope["method"] == "POST" else self._get_or_delete
        try:
            try:
                answer, status = await handle(scope, headers, response)
            except RpcError as error:
                answer = error.answer(id_in(scope["body"]))
                status = error.status
            await response.finish(answer, status)
        except asyncio.CancelledError:
            await response.cut()
            raise
        finally:
            self._gateway.usage.count(scope["key"].id, scope["origin"], response.sent, uses=0)

    async def _get_or_delete(self, scope: Scope, headers: Headers, response: McpResponse) -> Outcome:
        if SESSION_HEADER in headers and headers.get(REVISION_HEADER) in _WITH_SESSION:
            session = self._session(scope, headers)
            if scope["method"] == "DELETE":
                session.end()
                return None, 200
            if scope["method"] == "GET" and response.can_stream:
                await self._subscriptions.hold(scope["key"], session.listener, response, b":\n\n")
                return None, 200
        if scope["method"] == "GET" and response.can_stream and REVISION_HEADER not in headers:
            return await self._open_event_stream(scope, response)
        response.headers.append((b"allow", b"POST"))
        raise RpcError(INVALID_REQUEST, "This is an MCP address: send JSON-RPC by POST.", status=405)

    async def _open_event_stream(self, scope: Scope, response: McpResponse) -> Outcome:
        """In the transport of 2024-11-05, every answer comes on this stream, whose first event says where to post."""
        id, session = self._sessions.open(scope["key"].id, Handshake(HANDSHAKE_REVISIONS[0]))
        endpoint = b"event: endpoint\ndata: ?%s%s\n\n" % (STREAM_QUERY, id.encode())
        try:
            await self._subscriptions.hold(scope["key"], session.listener, response, endpoint)
        finally:
            session.end()
        return None, 200

    async def _post_to_stream(self, scope: Scope, headers: Headers, response: McpResponse, message: Message) -> Outcome:
        id = scope["query_string"].removeprefix(STREAM_QUERY).decode("latin-1")
        session = self._sessions.find(scope["key"].id, id)
        if not session or not session.listener.stream:
            raise RpcError(INVALID_REQUEST, "That event stream has ended. Connect again.", status=404)
        stream = session.listener.stream
        if message.method == "initialize":
            session.handshake = read_handshake(message.params or {})
        scope["origin"].client = session.handshake.client
        await response.finish(None, 202)
        answer, _ = await self._answer(scope, headers, stream, session, message)
        if answer:
            await stream.deliver(answer)
        return None, 202

    async def _post(self, scope: Scope, headers: Headers, response: McpResponse) -> Outcome:
        if not headers.get(b"content-type", b"").lower().startswith(b"application/json"):
            raise RpcError(INVALID_REQUEST, "The Content-Type must be application/json.", status=415)
        message = parse(scope["body"])
        if isinstance(message, list):
            return await self._batch(scope, headers, response, message)
        if scope["query_string"].startswith(STREAM_QUERY):
            return await self._post_to_stream(scope, headers, response, message)
        revision = headers.get(REVISION_HEADER)
        meta = member(message.params, "_meta")
        claimed = meta.get(f"{META}protocolVersion")
        claims_stateless = claimed == STATELESS_REVISION and SESSION_HEADER not in headers
        if claims_stateless or (claimed is not None and revision is None) or revision not in _WITH_SESSION:
            scope["origin"].client = client_name(member(meta, f"{META}clientInfo"))
            return await self._answer(scope, headers, response, None, message)
        if message.method == "initialize":
            id, session = self._sessions.open(scope["key"].id, read_handshake(message.params or {}))
            response.headers.append((SESSION_HEADER, id.encode()))
        else:
            session = self._session(scope, headers)
        scope["origin"].client = session.handshake.client
        return await self._answer(scope, headers, response, session, message)

    async def _batch(self, scope: Scope, headers: Headers, response: McpResponse, messages: list[Message]) -> Outcome:
        session = self._session(scope, headers)
        if session.handshake.revision > "2025-03-26" or headers.get(REVISION_HEADER) not in _WITH_SESSION:
            raise RpcError(INVALID_REQUEST, "This revision of MCP has no batches. Send each alone.", status=400)
        if not 0 < len(messages) <= MAX_BATCH:
            raise RpcError(INVALID_REQUEST, f"A batch has 1 to {MAX_BATCH} messages.", status=400)
        if any(self._gateway.usage.over_rate(scope["key"].id) for _ in messages[1:]):
            raise RpcError(INVALID_REQUEST, "This key is over its limit of requests a second. Slow down.", status=429)
        done = await asyncio.gather(*(self._answer(scope, headers, response, session, each) for each in messages))
        answers = [answer for answer, _ in done if answer]
        return answers, 200 if answers else 202

    def _session(self, scope: Scope, headers: Headers) -> Session:
        if SESSION_HEADER not in headers:  # A client that keeps no session is served all the same.
            revision = headers.get(REVISION_HEADER, b"").decode("latin-1")
            return Session(Handshake(revision) if revision in HANDSHAKE_REVISIONS else Handshake())
        session = self._sessions.find(scope["key"].id, headers[SESSION_HEADER].decode("latin-1"))
        if not session:
            raise RpcError(INVALID_REQUEST, "Session not found. Initialize again.", status=404)
        return session

    async def _answer(
        self, scope: Scope, headers: Headers, response: McpResponse, session: Session | None, message: Message
    ) -> tuple[Json | None, int]:
        id = message.id
        if not message.method and message.result is None and message.error is None:
            return RpcError(INVALID_REQUEST, "A message needs a method, a result or an error.").answer(id), 400
        if id is msgspec.UNSET or not message.method:
            if session:
                session.receive(message)
            return None, 202
        try:
            if not session and not revisions.is_plainly_routed(message, headers, scope):
                await revisions.check_routing(message, scope)
            request = RequestContext(self._gateway, self._views, self._subscriptions, scope, response, session, message)
            return {"jsonrpc": "2.0", "id": id, "result": await perform(request)}, 200
        except RpcError as error:
            return error.answer(id), error.status
        except Exception:
            log.exception("%.100s crashed", message.method)
            return RpcError(INTERNAL_ERROR, "Hawser failed inside. Its log says more.").answer(id), 200
