"""The Streamable HTTP transport of both eras, and the older HTTP with SSE.

Not the SDK's, which does not tell on which request's stream a message came: that is what ties it to its caller.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import httpx2
import msgspec
from mcp.shared.inbound import NAME_BEARING_METHODS, encode_header_value, mcp_param_headers, x_mcp_header_map

from bus_schema.mcp_protocol import META
from services.lib.runtime.tasks import Tasks
from services.lib.tools import Failed, NotStarted, OutcomeUnknown
from services.lib.upstreams.launch import Launch
from services.lib.upstreams.messages import MAX_MESSAGE, TOO_LARGE, Json, Receiver, error_in, part, read_messages

CONNECT_SEC = 10
REDIAL_SEC = 1
EVENT_STREAM = "text/event-stream"
SESSION_ENDED = "It has ended Hawser's session."
_OPENINGS = ("initialize", "server/discover")
_GONE = (404, 410)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class WrongTransport(Failed):
    """The address answers, though not in this way."""


class _Http(ABC):
    pid = 0

    def __init__(self, launch: Launch, receiver: Receiver) -> None:
        self._receiver, self._tasks = receiver, Tasks()
        self._posts: dict[int, asyncio.Task[None]] = {}
        self._last_notice: asyncio.Task[None] | None = None
        try:
            self._url = httpx2.URL(launch.url)
            self._client = httpx2.AsyncClient(
                headers=launch.headers,
                timeout=httpx2.Timeout(None, connect=CONNECT_SEC),
                limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),
                trust_env=self._url.host not in _LOOPBACK,
            )
        except httpx2.InvalidURL, ValueError:
            raise Failed("Its `url` or one of its `headers` is not valid. Mend it") from None

    def send(self, message: Json) -> None:
        id = message.get("id") if "method" in message else None
        task = self._tasks.spawn(self._deliver(message, id, self._last_notice))
        if id is not None:
            self._posts[id] = task
            task.add_done_callback(lambda _: self._posts.pop(id))
        elif message.get("method") == "notifications/initialized":
            self._last_notice = task

    def abandon(self, id: int) -> None:
        self.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
        if post := self._posts.get(id):
            post.cancel()

    async def close(self) -> None:
        await self._tasks.close()
        await self._client.aclose()

    @abstractmethod
    async def _post(self, message: Json, id: int | None) -> None: ...

    async def _deliver(self, message: Json, id: int | None, after: asyncio.Task[None] | None) -> None:
        if after and not after.done():
            await asyncio.wait([after])
        try:
            await self._post(message, id)
        except Failed as error:
            if id is not None:
                self._receiver.fail(id, error)
            if isinstance(error, NotStarted):
                self._receiver.lose(str(error).rstrip("."))

    @asynccontextmanager
    async def _open(
        self, method: str, url: httpx2.URL, headers: dict[str, str], message: Json | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """Follows one redirect within the origin, as from `/mcp` to `/mcp/`. Errors never hold the address."""
        headers = {"accept": f"application/json, {EVENT_STREAM}" if message else EVENT_STREAM} | headers
        headers |= {"content-type": "application/json"} if message else {}
        try:
            body = msgspec.json.encode(message) if message else None
            request = self._client.build_request(method, url, headers=headers, content=body)
            response = await self._client.send(request, stream=True)
            if response.status_code in (307, 308) and (moved := response.next_request) and self._is_own(moved.url):
                await response.aclose()
                response = await self._client.send(moved, stream=True)
            try:
                if response.status_code == 401 and message and "mcp-session-id" in headers:
                    raise NotStarted(SESSION_ENDED)  # So says Rust's SDK. A bad token fails the new handshake too.
                if response.status_code in (401, 403):
                    raise Failed(f"It answered HTTP {response.status_code}. The owner must check its `headers`.")
                yield response
            finally:
                await response.aclose()
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.UnsupportedProtocol) as error:
            raise NotStarted(f"It can't be reached: {error or 'the connection timed out'}.") from None
        except httpx2.SSEError:
            raise Failed(TOO_LARGE) from None
        except httpx2.HTTPError as error:
            raise OutcomeUnknown(f"Its connection broke ({type(error).__name__}). The call may have run.") from None

    def _is_own(self, url: httpx2.URL) -> bool:
        return (url.scheme, url.netloc) == (self._url.scheme, self._url.netloc)


class Streamable(_Http):
    def __init__(self, launch: Launch, receiver: Receiver, schema_of: Callable[[str], Json]) -> None:
        super().__init__(launch, receiver)
        self._schema_of = schema_of
        self._session: dict[str, str] = {}

    async def open(self) -> None:
        pass

    def abandon(self, id: int) -> None:
        if self._session:
            super().abandon(id)
        elif post := self._posts.get(id):  # Without a handshake, hanging up is how to cancel.
            post.cancel()

    async def close(self) -> None:
        if "mcp-session-id" in self._session:
            with suppress(Failed, TimeoutError):
                async with asyncio.timeout(REDIAL_SEC), self._open("DELETE", self._url, self._session):
                    pass
        await super().close()

    async def _post(self, message: Json, id: int | None) -> None:
        async with self._open("POST", self._url, self._session or self._routing_headers(message), message) as response:
            if response.status_code in (400, *_GONE) and "mcp-session-id" in self._session:
                # Servers say in all these ways that they have restarted.
                if response.status_code in _GONE or b"session" in (said := await _body(response)).lower():
                    raise NotStarted(SESSION_ENDED)
                why = "".join(str(error_in(each).get("message", "")) for each in read_messages(said)[:1])
                raise Failed(f"It answered HTTP 400. {why}".strip())
            if id is None:
                if message.get("method") == "notifications/initialized":
                    self._tasks.spawn(self._listen())
                return
            answered, last_event = await self._read(response, id, message["method"] == "initialize")
        while not answered and last_event:  # It may hang up on purpose, and expects the client back.
            await asyncio.sleep(REDIAL_SEC)
            try:
                async with self._open("GET", self._url, self._session | {"last-event-id": last_event}) as resumed:
                    answered, newer = await self._read(resumed, id) if resumed.is_success else (False, "")
                    last_event = (newer or last_event) if resumed.is_success else ""
            except NotStarted:  # True of this request, but not of the call.
                raise OutcomeUnknown("It went away during the call, which may have run.") from None
        if not answered:
            if response.status_code == 429:
                raise Failed("It answered HTTP 429, too many requests. Try again later.")
            if response.is_client_error or (message["method"] in _OPENINGS and not response.is_server_error):
                raise WrongTransport(f"It answered HTTP {response.status_code}. The owner must check its `url`.")
            raise OutcomeUnknown(f"It answered HTTP {response.status_code} with no result. The call may have run.")

    async def _read(self, response: httpx2.Response, id: int | None, greets: bool = False) -> tuple[bool, str]:
        """Passes on a response's messages. Returns whether the reply was one of them, and the last event's id."""
        last_event = ""
        async for data, event in _chunks(response):
            last_event = event or last_event
            for message in read_messages(data):
                if greets and (revision := part(message, "result").get("protocolVersion")):
                    self._session = {"mcp-protocol-version": str(revision)}
                    if session := response.headers.get("mcp-session-id"):
                        self._session["mcp-session-id"] = session
                if id is not None and "method" not in message:
                    self._receiver.receive(message | {"id": id})
                    return True, last_event
                self._receiver.receive(message, id)
        return False, last_event

    async def _listen(self) -> None:
        """Holds the stream for what belongs to no request, if the server offers one."""
        offered = False
        while True:
            try:
                async with self._open("GET", self._url, self._session) as response:
                    if not response.is_success or not _is_stream(response):
                        if offered and response.status_code in (400, *_GONE):
                            self._receiver.lose(SESSION_ENDED.rstrip("."))
                        return None
                    offered = True
                    await self._read(response, None)
            except NotStarted as error:
                return self._receiver.lose(str(error).rstrip("."))
            except OutcomeUnknown:
                pass
            except Failed:
                return None
            await asyncio.sleep(REDIAL_SEC)

    def _routing_headers(self, message: Json) -> dict[str, str]:
        params, method = part(message, "params"), message.get("method", "")
        if not (revision := part(params, "_meta").get(f"{META}protocolVersion")):
            return {}
        headers = {"mcp-protocol-version": revision, "mcp-method": method}
        if method in NAME_BEARING_METHODS:
            headers["mcp-name"] = encode_header_value(params[NAME_BEARING_METHODS[method]])
        if method == "tools/call":
            headers |= mcp_param_headers(x_mcp_header_map(self._schema_of(params["name"])), params["arguments"])
        return headers


class Sse(_Http):
    """Revision 2024-11-05: all that the server says comes on one stream, whose first event tells where to post."""

    async def open(self) -> None:
        self._endpoint: asyncio.Future[httpx2.URL] = asyncio.get_running_loop().create_future()
        self._tasks.spawn(self._listen())
        await self._endpoint

    async def _listen(self) -> None:
        try:
            async with self._open("GET", self._url, {}) as response:
                if not _is_stream(response):
                    raise WrongTransport(f"It does not speak MCP there (HTTP {response.status_code}). Check its `url`.")
                async for event in httpx2.EventSource(response, MAX_MESSAGE):
                    if event.event == "endpoint" and not self._endpoint.done():
                        if not self._is_own(endpoint := self._url.join(event.data)):
                            raise Failed("It names another host to post to, which must not get its `headers`.")
                        self._endpoint.set_result(endpoint)
                    for message in read_messages(event.data):
                        self._receiver.receive(message)
            raise Failed("It closed its event stream.")
        except Failed as error:
            if not self._endpoint.done():
                return self._endpoint.set_exception(error)
            self._receiver.lose(str(error).rstrip("."))

    async def _post(self, message: Json, id: int | None) -> None:
        async with self._open("POST", self._endpoint.result(), {}, message) as response:
            if response.status_code in _GONE:
                raise NotStarted(SESSION_ENDED)
            if not response.is_success:
                raise Failed(f"It answered HTTP {response.status_code}.")


def _is_stream(response: httpx2.Response) -> bool:
    return bool(response.headers.get("content-type", "").lower().startswith(EVENT_STREAM))


async def _chunks(response: httpx2.Response) -> AsyncIterator[tuple[bytes | str, str]]:
    """Each event's data and id, or else the whole body."""
    if _is_stream(response):
        async for event in httpx2.EventSource(response, MAX_MESSAGE):
            yield event.data, event.id
    else:
        yield await _body(response), ""


async def _body(response: httpx2.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_MESSAGE:
            raise Failed(TOO_LARGE)
    return bytes(body)
