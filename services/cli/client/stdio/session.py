"""One client's MCP over Streamable HTTP. It opens the session again when the gateway has lost it."""

import asyncio
import json
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import httpx2

from services.cli.client.stdio.bridge import wait_for_bridge
from services.lib.net.gateway_client import GatewayClient, GatewayError
from services.lib.net.mcp_http import POST_HEADERS, SESSION_ID, is_event_stream, routing_headers, session_headers

type Message = dict[str, Any]

RETRY_SEC = 0.5
ATTEMPTS = 4
RESTART_SEC = 5
"""A tool call waits this long for the owner's own restart, before it starts the bridge itself."""
LISTEN = "subscriptions/listen"
INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}
LIST_CHANGED = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
_OUTCOME_UNKNOWN = "Outcome unknown: the bridge went away during this call. get_job lists what went on."


class _SessionLost(Exception):
    pass


class Session:
    def __init__(self, emit: Callable[[Message], None]) -> None:
        self._emit = emit
        timeout = httpx2.Timeout(None, connect=10)
        self._http = httpx2.AsyncClient(timeout=timeout, limits=httpx2.Limits(), trust_env=False)
        self._client: GatewayClient | None = None
        self._was_found = False
        self._hello: Message | None = None
        self._session: dict[str, str] = {}
        self._reopening = asyncio.Lock()

    async def send(self, message: Message) -> None:
        """Passes on a message, and all that comes back for it. Raises `GatewayError` where no answer will come."""
        is_call = message.get("method") == "tools/call"
        attempts = 0
        while attempts < ATTEMPTS:
            session = self._session
            began = time.monotonic()
            await self._find_bridge(RESTART_SEC if is_call else None, forever=message.get("method") == LISTEN)
            try:
                return await self._post(message, self._emit)
            except _SessionLost:
                with suppress(httpx2.TransportError):
                    await self._reopen(session)
            except httpx2.TransportError as error:
                self._client = None
                if is_call and not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
                    raise GatewayError(_OUTCOME_UNKNOWN) from None
                await asyncio.sleep(RETRY_SEC / 5)
            attempts = 0 if time.monotonic() - began > RESTART_SEC else attempts + 1
        raise GatewayError("The bridge keeps dropping the connection. See `hawser status`.")

    async def listen(self) -> None:
        """Passes on what the gateway says unasked in a session, through any number of restarts."""
        while self._was_found:  # There is no session to hear if no bridge was ever found.
            session = self._session
            await self._find_bridge(None, forever=True)
            try:
                try:
                    async for message in self._exchange("GET", None, session):
                        self._emit(message)
                except _SessionLost:
                    await self._reopen(session)
            except httpx2.HTTPError, ValueError:
                self._client = None
            except GatewayError as error:
                if error.status in (401, 405):
                    return
            await asyncio.sleep(RETRY_SEC)

    async def aclose(self) -> None:
        with suppress(httpx2.TransportError, GatewayError, _SessionLost, TimeoutError):
            if SESSION_ID in self._session:
                await asyncio.wait_for(anext(self._exchange("DELETE", None, self._session), None), 1)
        await self._http.aclose()

    async def _find_bridge(self, start_after: float | None, forever: bool) -> None:
        while not self._client:
            try:
                self._client = await _in_thread(wait_for_bridge, start_after if self._was_found else 0)
                self._was_found = True
            except GatewayError:
                if not (forever and self._was_found):
                    raise

    async def _post(self, message: Message, emit: Callable[[Message], object]) -> None:
        is_hello = message.get("method") == "initialize"
        answered = not {"id", "method"} <= message.keys()
        session = {} if is_hello else routing_headers(message) or self._session
        async for reply in self._exchange("POST", message, session):
            if "method" not in reply:
                if answered:
                    continue
                answered = True
                reply["id"] = message["id"]  # A refusal that came before the body was read has none.
                if is_hello and "result" in reply:
                    self._hello = message
                    self._session = session_headers(reply["result"]["protocolVersion"], session.get(SESSION_ID))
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
        if not self._client:
            raise httpx2.ConnectError("the bridge is away")
        headers = session | POST_HEADERS | {"authorization": f"Bearer {self._client.key}"}
        content = json.dumps(body).encode() if body else None
        async with self._http.stream(method, f"{self._client.url}/mcp", content=content, headers=headers) as response:
            if response.status_code == 404 and SESSION_ID in session:
                raise _SessionLost
            if body and body.get("method") == "initialize" and SESSION_ID in response.headers:
                session[SESSION_ID] = response.headers[SESSION_ID]
            if is_event_stream(response.headers):
                async for event in httpx2.EventSource(response, max_event_size=None):
                    if event.data:
                        yield json.loads(event.data)
            elif await response.aread() or response.is_error:
                yield _answer(response, is_wanted=method == "POST")


def _answer(response: httpx2.Response, is_wanted: bool) -> Message:
    problem = f"The bridge answered {response.status_code} {response.reason_phrase}."
    with suppress(ValueError, KeyError, TypeError):
        answer: Message = response.json()
        if "jsonrpc" in answer and is_wanted:
            return answer
        problem = str(answer["error"])
    raise GatewayError(problem, response.status_code)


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
