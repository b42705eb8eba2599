"""MCP over Streamable HTTP, for every revision.

The SDK's transport keeps one reply mode for all requests, and mixes up overlapping requests with one id. So the
framing is done here, and the SDK supplies each revision's rules.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
from starlette.types import Receive, Scope, Send

from bus_schema.keys import KeysChanged
from bus_schema.mcp_protocol import (
    CANCELLED,
    HANDSHAKE_REVISIONS,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    META,
    STATELESS_REVISION,
)
from services.gateway.calls.context import Gateway
from services.gateway.mcp import revisions as rules
from services.gateway.mcp.jsonrpc import Json, Message, RpcError, id_in, member, parse
from services.gateway.mcp.methods import perform
from services.gateway.mcp.request_context import Asking
from services.gateway.mcp.response import Exchange
from services.gateway.mcp.sessions import Greeting, Session, Sessions, client_name, read_greeting
from services.gateway.mcp.subscriptions import Changes
from services.gateway.mcp.views import Views

log = logging.getLogger(__name__)

Headers = dict[bytes, bytes]

SESSION_HEADER = b"mcp-session-id"
STREAM_QUERY = b"stream="
MAX_BATCH = 32
_WITH_SESSION = {None, *(revision.encode() for revision in HANDSHAKE_REVISIONS)}


class McpEndpoint:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._sessions, self._views = gateway, Sessions(), Views()
        self._changes = Changes(gateway, self._views)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[McpEndpoint]:
        unsubscribe = self._gateway.bus.on(KeysChanged, self._forget_ended)
        try:
            yield self
        finally:
            unsubscribe()

    def _forget_ended(self, change: KeysChanged) -> None:
        for key in change.ids if change.ended else ():
            self._sessions.forget(key)
            self._views.forget(key)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers: Headers = dict(scope["headers"])
        accept = headers.get(b"accept", b"")
        exchange = Exchange(receive, send, b"text/event-stream" in accept)
        try:
            try:
                answer, status = await (self._post if scope["method"] == "POST" else self._other)(
                    scope, headers, exchange
                )
            except RpcError as error:
                answer, status = error.answer(id_in(scope["body"])), error.status
            await exchange.finish(answer, status)
        except asyncio.CancelledError:
            await exchange.cut()
            raise
        finally:
            self._gateway.usage.count(scope["key"].id, scope["origin"], exchange.sent, uses=0)

    async def _other(self, scope: Scope, headers: Headers, exchange: Exchange) -> tuple[None, int]:
        if SESSION_HEADER in headers and headers.get(b"mcp-protocol-version") in _WITH_SESSION:
            session = self._session(scope, headers)
            if scope["method"] == "DELETE":
                session.end()
                return None, 200
            if scope["method"] == "GET" and exchange.can_stream:
                await self._changes.hold(scope["key"], session.listener, exchange, lambda: exchange.write(b":\n\n"))
                return None, 200
        if scope["method"] == "GET" and exchange.can_stream and b"mcp-protocol-version" not in headers:
            return await self._open_event_stream(scope, exchange)
        exchange.headers.append((b"allow", b"POST"))
        raise RpcError(INVALID_REQUEST, "This is an MCP address: send JSON-RPC by POST.", status=405)

    async def _open_event_stream(self, scope: Scope, exchange: Exchange) -> tuple[None, int]:
        """The transport of 2024-11-05: every answer comes on this stream, whose first event says where to post."""
        id, session = self._sessions.open(scope["key"].id, Greeting(HANDSHAKE_REVISIONS[0]))
        endpoint = b"event: endpoint\ndata: ?%s%s\n\n" % (STREAM_QUERY, id.encode())
        try:
            await self._changes.hold(scope["key"], session.listener, exchange, lambda: exchange.write(endpoint))
        finally:
            session.end()
        return None, 200

    async def _post_to_stream(self, scope: Scope, headers: Headers, exchange: Exchange, message: Message) -> None:
        id = scope["query_string"].removeprefix(STREAM_QUERY).decode("latin-1")
        session = self._sessions.find(scope["key"].id, id)
        if not session or not session.listener.stream:
            raise RpcError(INVALID_REQUEST, "That event stream has ended. Connect again.", status=404)
        stream = session.listener.stream[0]
        if message.method == "initialize":
            session.greeting = read_greeting(message.params or {})
        scope["origin"].client = session.greeting.client
        await exchange.finish(None, 202)
        if answer := (await self._answer(scope, headers, stream, session, message))[0]:
            await stream.deliver(answer)

    async def _post(self, scope: Scope, headers: Headers, exchange: Exchange) -> tuple[Json | list[Json] | None, int]:
        if not headers.get(b"content-type", b"").lower().startswith(b"application/json"):
            raise RpcError(INVALID_REQUEST, "The Content-Type must be application/json.", status=415)
        message = parse(scope["body"])
        if isinstance(message, list):
            return await self._batch(scope, headers, exchange, message)
        if scope["query_string"].startswith(STREAM_QUERY):
            await self._post_to_stream(scope, headers, exchange, message)
            return None, 202
        revision, meta = headers.get(b"mcp-protocol-version"), member(message.params, "_meta")
        claimed = meta.get(f"{META}protocolVersion")
        is_stateless = claimed is not None and (
            revision is None or (claimed == STATELESS_REVISION and SESSION_HEADER not in headers)
        )
        if is_stateless or revision not in _WITH_SESSION:
            scope["origin"].client = client_name(member(meta, f"{META}clientInfo"))
            return await self._answer(scope, headers, exchange, None, message)
        if message.method == "initialize":
            id, session = self._sessions.open(scope["key"].id, read_greeting(message.params or {}))
            exchange.headers.append((SESSION_HEADER, id.encode()))
        else:
            session = self._session(scope, headers)
        scope["origin"].client = session.greeting.client
        return await self._answer(scope, headers, exchange, session, message)

    async def _batch(
        self, scope: Scope, headers: Headers, exchange: Exchange, messages: list[Message]
    ) -> tuple[list[Json], int]:
        session = self._session(scope, headers)
        if session.greeting.revision > "2025-03-26" or headers.get(b"mcp-protocol-version") not in _WITH_SESSION:
            raise RpcError(INVALID_REQUEST, "This revision of MCP has no batches. Send each alone.", status=400)
        if not 0 < len(messages) <= MAX_BATCH:
            raise RpcError(INVALID_REQUEST, f"A batch has 1 to {MAX_BATCH} messages.", status=400)
        if any(self._gateway.usage.over_rate(scope["key"].id) for _ in messages[1:]):
            raise RpcError(INVALID_REQUEST, "This key is over its limit of requests a second. Slow down.", status=429)
        done = await asyncio.gather(*(self._answer(scope, headers, exchange, session, each) for each in messages))
        answers = [answer for answer, _ in done if answer]
        return answers, 200 if answers else 202

    def _session(self, scope: Scope, headers: Headers) -> Session:
        if SESSION_HEADER not in headers:  # A client that keeps no session is served all the same.
            revision = headers.get(b"mcp-protocol-version", b"").decode("latin-1")
            return Session(Greeting(revision) if revision in HANDSHAKE_REVISIONS else Greeting())
        if not (session := self._sessions.find(scope["key"].id, headers[SESSION_HEADER].decode("latin-1"))):
            raise RpcError(INVALID_REQUEST, "Session not found. Initialize again.", status=404)
        return session

    async def _answer(
        self, scope: Scope, headers: Headers, exchange: Exchange, session: Session | None, message: Message
    ) -> tuple[Json | None, int]:
        id = message.id
        if not message.method and message.result is None and message.error is None:
            return RpcError(INVALID_REQUEST, "A message needs a method, a result or an error.").answer(id), 400
        if id is msgspec.UNSET or not message.method:
            if session:
                _take_note(session, message)
            return None, 202
        try:
            if not session and not rules.is_plainly_routed(message, headers, scope):
                await rules.check_routing(message, scope)
            parts = self._gateway, self._views, self._changes
            asking = Asking(*parts, scope, exchange, session, id, message.params or {})
            return {"jsonrpc": "2.0", "id": id, "result": await _until_cancelled(message.method, asking)}, 200
        except RpcError as error:
            return error.answer(id), error.status
        except Exception:
            log.exception("%.100s crashed", message.method)
            return RpcError(INTERNAL_ERROR, "Hawser failed inside. Its log says more.").answer(id), 200


def _take_note(session: Session, message: Message) -> None:
    if message.method == "notifications/cancelled":
        id = (message.params or {}).get("requestId")
        # Of two requests with one id, nobody can tell which is meant.
        if isinstance(id, int | str) and len(cancels := session.running.get(id, [])) == 1:
            cancels[0]()
    elif not message.method and (question := session.questions.get(message.id)) and not question.done():
        question.set_result(message)


async def _until_cancelled(method: str, asking: Asking) -> Json:
    """In a session a client cancels by saying so. Without one, it hangs up."""
    task, session, cancelled = asyncio.current_task(), asking.session, False
    assert task

    def cancel() -> None:
        nonlocal cancelled
        cancelled = cancelled or task.cancel()

    if session:
        session.running.setdefault(asking.id, []).append(cancel)
    else:
        asking.exchange.on_hang_up(cancel)
    try:
        return await perform(method, asking)
    except asyncio.CancelledError:
        if not cancelled or task.uncancel():
            raise
        raise RpcError(CANCELLED, "The request was cancelled.") from None
    finally:
        if not session:
            asking.exchange.stop_watching()
        else:
            session.running[asking.id].remove(cancel)
            if not session.running[asking.id]:
                del session.running[asking.id]
