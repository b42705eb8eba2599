"""The Streamable HTTP transport of every revision, and the older HTTP with SSE.

The SDK's transport does not tell on which request's stream a message came, and only that ties it to its caller.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import httpx2
import msgspec
from mcp.shared.inbound import mcp_param_headers, x_mcp_header_map

from services.lib.net import mcp_http
from services.lib.net.mcp_http import EVENT_STREAM, POST_HEADERS, SESSION_ID, is_event_stream
from services.lib.runtime.tasks import Tasks
from services.lib.tools import Failed, NotStarted, OutcomeUnknown
from services.lib.upstreams.connection import Connection
from services.lib.upstreams.launch import Launch
from services.lib.upstreams.messages import MAX_MESSAGE, TOO_LARGE, Json, error_in, object_in, read_messages

log = logging.getLogger(__name__)

CONNECT_SEC = 10
REDIAL_SEC = 1
SESSION_ENDED = "It has ended Hawser's session."
_OPENINGS = ("initialize", "server/discover")
_GONE = (404, 410)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class WrongTransport(Failed):
    """The address answers, though not in this way."""


class _Http(ABC):
    pid = 0

    def __init__(self, launch: Launch, connection: Connection) -> None:
        self._connection = connection
        self._tasks = Tasks()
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
                self._connection.end(id, error)
            if isinstance(error, NotStarted):
                self._connection.lose(str(error).rstrip("."))

    @asynccontextmanager
    async def _open(
        self, method: str, url: httpx2.URL, headers: dict[str, str], message: Json | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """Follows one redirect within the origin, as from `/mcp` to `/mcp/`. Errors never hold the address."""
        headers = (POST_HEADERS if message else {"accept": EVENT_STREAM}) | headers
        try:
            body = msgspec.json.encode(message) if message else None
            request = self._client.build_request(method, url, headers=headers, content=body)
            response = await self._client.send(request, stream=True)
            moved = response.next_request
            if response.status_code in (307, 308) and moved and self._is_own(moved.url):
                await response.aclose()
                response = await self._client.send(moved, stream=True)
            try:
                if response.status_code == 401 and message and SESSION_ID in headers:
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
        except Failed:
            raise
        except Exception as error:  # Whatever a server sends, its requests must end and its stream be heard again.
            if not isinstance(error, httpx2.HTTPError):
                log.exception("a server's answer could not be read")
            raise OutcomeUnknown(f"Its connection broke ({type(error).__name__}). The call may have run.") from None

    def _is_own(self, url: httpx2.URL) -> bool:
        return (url.scheme, url.netloc) == (self._url.scheme, self._url.netloc)


class Streamable(_Http):
    def __init__(self, launch: Launch, connection: Connection, schema_of: Callable[[str], Json]) -> None:
        super().__init__(launch, connection)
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
        if SESSION_ID in self._session:
            with suppress(Failed, TimeoutError):
                async with asyncio.timeout(REDIAL_SEC), self._open("DELETE", self._url, self._session):
                    pass
        await super().close()

    async def _post(self, message: Json, id: int | None) -> None:
        async with self._open("POST", self._url, self._session or self._routing_headers(message), message) as response:
            if response.status_code in (400, *_GONE) and SESSION_ID in self._session:
                # Servers say in all these ways that they have restarted.
                said = b"" if response.status_code in _GONE else await _body(response)
                if response.status_code in _GONE or b"session" in said.lower():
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
                    if not resumed.is_success:
                        break
                    answered, newer = await self._read(resumed, id)
                    last_event = newer or last_event
            except NotStarted:  # This request did not start, but the call had.
                raise OutcomeUnknown("It went away during the call, which may have run.") from None
        if not answered:
            if response.status_code == 429:
                raise Failed("It answered HTTP 429, too many requests. Try again later.")
            if response.is_client_error or (message["method"] in _OPENINGS and not response.is_server_error):
                raise WrongTransport(f"It answered HTTP {response.status_code}. The owner must check its `url`.")
            raise OutcomeUnknown(f"It answered HTTP {response.status_code} with no result. The call may have run.")

    async def _read(self, response: httpx2.Response, id: int | None, is_handshake: bool = False) -> tuple[bool, str]:
        """Passes on a response's messages. Returns whether the reply was one of them, and the last event's id."""
        last_event = ""
        async for data, event in _chunks(response):
            last_event = event or last_event
            for message in read_messages(data):
                if is_handshake and (revision := object_in(message, "result").get("protocolVersion")):
                    self._session = mcp_http.session_headers(str(revision), response.headers.get(SESSION_ID))
                if id is not None and "method" not in message:
                    self._connection.receive(message | {"id": id})
                    return True, last_event
                self._connection.receive(message, id)
        return False, last_event

    async def _listen(self) -> None:
        """Holds the stream for what belongs to no request, if the server offers one."""
        offered = False
        while True:
            try:
                async with self._open("GET", self._url, self._session) as response:
                    if not response.is_success or not is_event_stream(response.headers):
                        if offered and response.status_code in (400, *_GONE):
                            self._connection.lose(SESSION_ENDED.rstrip("."))
                        return None
                    offered = True
                    await self._read(response, None)
            except NotStarted as error:
                return self._connection.lose(str(error).rstrip("."))
            except OutcomeUnknown:
                pass
            except Failed:
                return None
            await asyncio.sleep(REDIAL_SEC)

    def _routing_headers(self, message: Json) -> dict[str, str]:
        headers = mcp_http.routing_headers(message)
        if headers and message["method"] == "tools/call":
            params = message["params"]
            headers |= mcp_param_headers(x_mcp_header_map(self._schema_of(params["name"])), params["arguments"])
        return headers


class Sse(_Http):
    """In revision 2024-11-05 all that a server says comes on one stream, whose first event tells where to post."""

    async def open(self) -> None:
        self._endpoint: asyncio.Future[httpx2.URL] = asyncio.get_running_loop().create_future()
        self._tasks.spawn(self._listen())
        await self._endpoint

    async def _listen(self) -> None:
        try:
            async with self._open("GET", self._url, {}) as response:
                if not is_event_stream(response.headers):
                    raise WrongTransport(f"It does not speak MCP there (HTTP {response.status_code}). Check its `url`.")
                async for event in httpx2.EventSource(response, MAX_MESSAGE):
                    if event.event == "endpoint" and not self._endpoint.done():
                        endpoint = self._url.join(event.data)
                        if not self._is_own(endpoint):
                            raise Failed("It names another host to post to, which must not get its `headers`.")
                        self._endpoint.set_result(endpoint)
                    for message in read_messages(event.data):
                        self._connection.receive(message)
            raise Failed("It closed its event stream.")
        except Failed as error:
            if not self._endpoint.done():
                return self._endpoint.set_exception(error)
            self._connection.lose(str(error).rstrip("."))

    async def _post(self, message: Json, id: int | None) -> None:
        async with self._open("POST", self._endpoint.result(), {}, message) as response:
            if response.status_code in _GONE:
                raise NotStarted(SESSION_ENDED)
            if not response.is_success:
                raise Failed(f"It answered HTTP {response.status_code}.")


async def _chunks(response: httpx2.Response) -> AsyncIterator[tuple[bytes | str, str]]:
    """Yields each event's data and id, or else the whole body."""
    if is_event_stream(response.headers):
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
