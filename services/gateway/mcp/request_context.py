"""One client's request: who asks, and what may be said back before the result."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, cast

from starlette.types import Scope

from bus_schema.base import Note, Reply
from bus_schema.calls import Failure, Progress
from bus_schema.keys import Key
from bus_schema.mcp import INPUT_SEC, McpLog, McpResult
from bus_schema.mcp_protocol import INVALID_PARAMS, META, STATELESS_REVISION
from services.gateway.calls.context import Gateway
from services.gateway.calls.dispatch import Client
from services.gateway.mcp.jsonrpc import Json, Message, RpcError, member, notification
from services.gateway.mcp.response import McpResponse
from services.gateway.mcp.sessions import Session
from services.gateway.mcp.subscriptions import Subscriptions
from services.gateway.mcp.views import View, Views
from services.lib.tools import Failed

MAX_ROUNDS = 20
_ASKABLE = {"sampling/createMessage": "sampling", "elicitation/create": "elicitation", "roots/list": "roots"}


@dataclass(slots=True)
class RequestContext:
    gateway: Gateway
    views: Views
    subscriptions: Subscriptions
    scope: Scope
    response: McpResponse
    session: Session | None  # None in the stateless revision
    message: Message
    _progress: float | None = None

    @property
    def key(self) -> Key:
        return cast(Key, self.scope["key"])

    @property
    def params(self) -> Json:
        return self.message.params or {}

    @property
    def view(self) -> View:
        return self.views.of(self.key)

    @property
    def revision(self) -> str:
        return self.session.handshake.revision if self.session else STATELESS_REVISION

    def note_listed(self, name: str) -> None:
        """A change between this listing and the opening of the session's stream must still be announced."""
        if self.session and not self.session.listener.stream:
            self.session.listener.digests[name] = self.view.digests[name]

    def client(self, relay: Json) -> Client:
        listens = self.response.can_stream and self._progress_token is not None
        return Client(self.scope["origin"], self._forward_note, listens, relay, cancels_on_purpose=bool(self.session))

    async def relayed(self, send: Callable[[Client], Coroutine[Any, Any, Reply]]) -> Reply:
        """Sends a request to a server. A client that shakes hands is asked the server's questions here."""
        relay = self._relay()
        for _ in range(MAX_ROUNDS):
            reply = await send(self.client(relay))
            if not (self.session and isinstance(reply, McpResult) and reply.needs_input):
                return reply
            questions = member(reply.result, "inputRequests")
            state = reply.result.get("requestState")
            relay = relay | {"state": None if state is None else str(state)}
            try:
                answers = {name: await self._ask(self.session, member(questions, name)) for name in questions}
            except Failed as error:
                await send(self.client(relay | {"gives_up": str(error)}))
                return error.failure
            except asyncio.CancelledError:
                self.gateway.bus.spawn(send(self.client(relay | {"gives_up": "The client cancelled it."})))
                raise
            relay = relay | {"responses": answers}
        return Failure("error", f"The server asked for input {MAX_ROUNDS} times in one call, so it was given up.")

    @property
    def _progress_token(self) -> object:
        return member(self.params, "_meta").get("progressToken")

    def _relay(self) -> Json:
        """Gathers what the server must know of the client and of this request."""
        meta = member(self.params, "_meta")
        relay: Json = {}
        if not self.session:
            relay = self._stateless_relay(meta)
        elif self.response.can_stream:
            relay = {"capabilities": self.session.handshake.capabilities, "log_level": self.session.log_level}
        others = {name: value for name, value in meta.items() if name != "progressToken" and not name.startswith(META)}
        return relay | {"meta": others} if others else relay

    def _stateless_relay(self, meta: Json) -> Json:
        responses = self.params.get("inputResponses")
        state = self.params.get("requestState")
        if not (isinstance(responses, dict | None) and isinstance(state, str | None)):
            raise RpcError(INVALID_PARAMS, "inputResponses must be an object, and requestState a string.")
        if responses and not all(isinstance(each, dict) for each in responses.values()):
            raise RpcError(INVALID_PARAMS, "Each of inputResponses must be an object.")
        declared = member(meta, f"{META}clientCapabilities")
        relay: Json = {"capabilities": {name: declared[name] for name in _ASKABLE.values() if name in declared}}
        if responses is not None or state is not None:
            relay |= {"responses": responses, "state": state}
        if self.response.can_stream and meta.get(f"{META}logLevel"):
            relay["log_level"] = str(meta[f"{META}logLevel"])
        return relay

    def _forward_note(self, note: Note) -> None:
        if isinstance(note, McpLog):
            self.response.notify(notification("message", note.params))
        elif isinstance(note, Progress) and self._progress_token is not None:
            # Progress must grow, though a call that waited for the owner counts from the start again.
            self._progress = note.done if self._progress is None else max(note.done, self._progress + 1e-6)
            params = {"progressToken": self._progress_token, "progress": self._progress}
            extras = {"total": note.total, "message": note.message or None}
            params |= {name: value for name, value in extras.items() if value is not None}
            self.response.notify(notification("progress", params))

    async def _ask(self, session: Session, question: Json) -> Json:
        method = str(question.get("method"))
        if not self.response.can_stream or _ASKABLE.get(method) not in session.handshake.capabilities:
            raise Failed(f"The server needs {method[:80]}, which this client does not offer.")
        id = f"hawser-{secrets.token_hex(8)}"
        answered = session.questions[id] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(INPUT_SEC):
                params = member(question, "params")
                await self.response.deliver({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
                answer: Message = await answered
        except TimeoutError:
            raise Failed(f"The client did not answer the server's {method} in {INPUT_SEC} s. Call again.") from None
        finally:
            del session.questions[id]
        if answer.result is None:
            raise Failed(f"The client refused the server's {method}: {str((answer.error or {}).get('message'))[:500]}")
        return answer.result
