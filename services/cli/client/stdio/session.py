"""One client's MCP over Streamable HTTP. It opens the session again when the gateway has lost it."""

import asyncio
import base64
import json
import re
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import httpx2

from services.cli.client.stdio.bridge import wait_for_bridge
from services.lib.net.gateway_client import GatewayClient, GatewayError

Message = dict[str, Any]

RETRY_SEC = 0.5
ATTEMPTS = 4
RESTART_SEC = 5
"""How long a tool call waits for the owner's own restart, before it starts the bridge itself."""
LISTEN = "subscriptions/listen"
INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}
LIST_CHANGED = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
_PLAIN = re.compile(r"(?!=\?)[!-~](?:[ -~]*[!-~])?")


class _SessionLost(Exception):
    pass


def revision_of(message: Message) -> str:
    """Empty unless the message is of a revision that has no sessions."""
    try:
        return str(message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"])
    except KeyError, TypeError:
        return ""


def routing_headers(message: Message) -> dict[str, str]:
    """What such a revision wants repeated outside the body."""
    if not (revision := revision_of(message)):
        return {}
    name = message["params"].get("name", message["params"].get("uri"))
    fields = {"mcp-protocol-version": revision, "mcp-method": message.get("method"), "mcp-name": name}
    return {field: _header_value(value) for field, value in fields.items() if isinstance(value, str)}


def _header_value(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="


class Link:
    def __init__(self, emit: Callable[[Message], None]) -> None:
        self._emit = emit
        self._http = httpx2.AsyncClient(
            timeout=httpx2.Timeout(None, connect=10), limits=httpx2.Limits(), trust_env=False
        )
        self._agent: GatewayClient | None = None
        self._has_begun = False
        self._hello: Message | None = None
        self._session: dict[str, str] = {}
        self._reopening = asyncio.Lock()

    async def send(self, message: Message) -> None:
        """Passes on a message, and all that comes back for it. Raises `GatewayError` where no answer will come."""
        is_call, attempts = message.get("method") == "tools/call", 0
        while attempts < ATTEMPTS:
            session, began = self._session, time.monotonic()
            await self._find(RESTART_SEC if is_call else None, for_ever=message.get("method") == LISTEN)
            try:
                return await self._post(message, self._emit)
            except _SessionLost:
                with suppress(httpx2.TransportError):
                    await self._reopen(session)
            except httpx2.TransportError as error:
                self._agent = None
                if is_call and not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
                    raise GatewayError(
                        "Outcome unknown: the bridge went away during this call. get_job lists what went on."
                    ) from None
                await asyncio.sleep(RETRY_SEC / 5)
            attempts = 0 if time.monotonic() - began > RESTART_SEC else attempts + 1
        raise GatewayError("The bridge keeps dropping the connection. See `hawser status`.")

    async def listen(self) -> None:
        """Passes on what the gateway says unasked in a session, through any number of restarts."""
        while True:
            session = self._session
            await self._find(None, for_ever=True)
            try:
                try:
                    async for message in self._exchange("GET", None, session):
                        self._emit(message)
                except _SessionLost:
                    await self._reopen(session)
            except httpx2.TransportError:
                self._agent = None
            except GatewayError as error:
                if error.status in (401, 405):
                    return
            await asyncio.sleep(RETRY_SEC)

    async def close(self) -> None:
        with suppress(httpx2.TransportError, GatewayError, _SessionLost, TimeoutError):
            async with asyncio.timeout(1):
                if "mcp-session-id" in self._session:
                    await anext(self._exchange("DELETE", None, self._session), None)
        await self._http.aclose()

    async def _find(self, start_after: float | None, for_ever: bool) -> None:
        while not self._agent:
            try:
                self._agent = await _in_thread(wait_for_bridge, start_after if self._has_begun else 0)
                self._has_begun = True
            except GatewayError:
                if not (for_ever and self._has_begun):
                    raise

    async def _post(self, message: Message, emit: Callable[[Message], object]) -> None:
        is_hello, answered = message.get("method") == "initialize", not {"id", "method"} <= message.keys()
        session = {} if is_hello else routing_headers(message) or self._session
        async for reply in self._exchange("POST", message, session):
            if "method" not in reply:
                if answered:
                    continue
                reply["id"], answered = message["id"], True  # A refusal that came before the body was read has none.
                if is_hello and "result" in reply:
                    self._hello = message
                    self._session = session | {"mcp-protocol-version": reply["result"]["protocolVersion"]}
                elif "result" in reply and message["method"] == LISTEN:
                    raise httpx2.ReadError("the gateway is closing")
            emit(reply)
        if not answered:
            raise httpx2.ReadError("the stream ended without an answer")

    async def _reopen(self, lost: dict[str, str]) -> None:
        async with self._reopening:
            if self._session is lost and self._hello:
                await self._post(self._hello, lambda reply: None)
                await self._post(INITIALIZED, lambda reply: None)
                self._emit(LIST_CHANGED)

    async def _exchange(self, method: str, body: Message | None, session: dict[str, str]) -> AsyncIterator[Message]:
        """An `initialize` adds the new id to `session`."""
        if not self._agent:
            raise httpx2.ConnectError("the bridge is away")
        headers = session | {
            "authorization": f"Bearer {self._agent.key}",
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
        }
        content = json.dumps(body).encode() if body else None
        async with self._http.stream(method, f"{self._agent.url}/mcp", content=content, headers=headers) as response:
            if response.status_code == 404 and "mcp-session-id" in session:
                raise _SessionLost
            if body and body.get("method") == "initialize" and "mcp-session-id" in response.headers:
                session["mcp-session-id"] = response.headers["mcp-session-id"]
            if response.headers.get("content-type", "").startswith("text/event-stream"):
                async for event in httpx2.EventSource(response, max_event_size=None):
                    if event.data:
                        yield json.loads(event.data)
            elif await response.aread() or response.is_error:
                yield _answer(response, is_wanted=method == "POST")


def _answer(response: httpx2.Response, is_wanted: bool) -> Message:
    complaint = f"The bridge answered {response.status_code} {response.reason_phrase}."
    with suppress(ValueError, KeyError, TypeError):
        answer: Message = response.json()
        if "jsonrpc" in answer and is_wanted:
            return answer
        complaint = str(answer["error"])
    raise GatewayError(complaint, response.status_code)


async def _in_thread(work: Callable[[float | None], GatewayClient], argument: float | None) -> GatewayClient:
    """Unlike `asyncio.to_thread`, it does not keep the process from ending."""
    future: Future[GatewayClient] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work(argument))
            except Exception as error:
                future.set_exception(GatewayError(str(error)))

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
