"""Every HTTP request passes here first: Host and Origin, the key, and limits of size and rate."""

import asyncio
import functools
import time
from contextlib import suppress

import msgspec
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bus_schema.keys import Key
from services.gateway.context import Gateway
from services.gateway.health import Health
from services.gateway.hosts import host_allowed, origin_allowed
from services.gateway.usage import Origin
from services.toolkit import Failed, Refused
from services.toolkit.secret import bearer, hash_secret

MAX_BODY = 16 << 20
BODY_SEC = 60
FAILED_LOGINS_PER_MINUTE = 60
OPEN_PATHS = ("/install/",)
STREAMED_PATHS = ("/api/upload",)
"""Routes under these read their own bodies, within limits of their own."""


class Rejected(Exception):
    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        self.status, self.message, self.headers = status, message, headers or {}


async def respond(send: Send, status: int, body: object, headers: dict[str, str] | None = None) -> None:
    data = msgspec.json.encode(body)
    fields = {"content-type": "application/json", "content-length": str(len(data))} | (headers or {})
    encoded = [(name.encode(), value.encode()) for name, value in fields.items()]
    await send({"type": "http.response.start", "status": status, "headers": encoded})
    await send({"type": "http.response.body", "body": data})


class Door:
    """Past the door, `scope` has `key`, `origin` and `body`."""

    def __init__(self, gateway: Gateway, mcp: ASGIApp) -> None:
        self._gateway, self._mcp, self._health = gateway, mcp, Health(gateway)
        self._minute, self._failed_logins = 0, 0

    @functools.cached_property
    def _rest(self) -> ASGIApp:
        from services.gateway.rest import build_app  # FastAPI is slow to import, and MCP does without it.

        return build_app(self._gateway)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._admit(scope, receive, send)
        except Rejected as rejected:
            await respond(send, rejected.status, {"error": rejected.message}, rejected.headers)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        gateway = self._gateway
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        self._check_host(headers)
        secret, path = bearer(headers.get("authorization", "")), scope["path"].rstrip("/")
        if path.startswith("/k/"):
            secret, _, rest = path.removeprefix("/k/").partition("/")
            path = scope["path"] = f"/{rest}"
            scope["raw_path"] = path.encode()
        if path == "/healthz":
            good = await self._health.is_good()
            return await respond(send, 200 if good else 503, {"ok": good})
        if path.startswith(OPEN_PATHS):
            return await self._rest(scope, receive, send)
        peer = headers.get("cf-connecting-ip") or (scope.get("client") or ("",))[0]
        origin = scope["origin"] = Origin(peer[:64])
        key = scope["key"] = await self._authenticate(secret, origin)
        if gateway.usage.over_rate(key.id):
            raise Rejected(429, "This key is over its limit of requests a second. Slow down.", {"retry-after": "1"})
        if not path.startswith(STREAMED_PATHS):
            body = scope["body"] = await _read_body(headers, receive)
            receive = replay(body, receive)
            gateway.usage.count(key.id, origin, len(body), uses=int(path != "/mcp"))
        with suppress(TimeoutError):
            async with gateway.keys.while_live(key):
                await (self._mcp if path == "/mcp" else self._rest)(scope, receive, send)

    def _check_host(self, headers: dict[str, str]) -> None:
        settings, host = self._gateway.settings.now.gateway, headers.get("host", "")
        if not host_allowed(host, (*settings.allowed_hosts, settings.public_url or "", settings.host)):
            raise Rejected(421, "This bridge does not answer to that name. Its owner can add it with --allowed-hosts.")
        if not origin_allowed(headers.get("origin", ""), host, settings.allowed_origins):
            raise Rejected(403, "Pages of that origin may not call. The owner can list it in gateway.allowed_origins.")

    async def _authenticate(self, secret: str, origin: Origin) -> Key:
        try:
            if not secret:
                raise Refused("A key is needed: send `Authorization: Bearer KEY`, or use /k/KEY/mcp.")
            return await self._gateway.keys.by_hash(hash_secret(secret))
        except Refused as refusal:
            await self._record_failed_login(str(refusal), origin)
            raise Rejected(401, str(refusal), {"www-authenticate": "Bearer"}) from None
        except Failed as error:
            raise Rejected(503, str(error)) from None

    async def _record_failed_login(self, why: str, origin: Origin) -> None:
        if (minute := int(time.monotonic() // 60)) != self._minute:
            self._minute, self._failed_logins = minute, 0
        self._failed_logins += 1
        if self._failed_logins <= FAILED_LOGINS_PER_MINUTE:
            with suppress(Failed):
                await self._gateway.bus.record("login_failed", detail=why, data={"address": origin.address})


async def _read_body(headers: dict[str, str], receive: Receive) -> bytes:
    too_large = Rejected(413, f"A request may have {MAX_BODY >> 20} MiB at most. Send the content in parts.")
    if int(headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SEC):
            while len(body) <= MAX_BODY:
                message = await receive()
                body += message.get("body", b"")
                if message["type"] == "http.disconnect":
                    raise Rejected(400, "The request was cut short.")
                if not message.get("more_body"):
                    return bytes(body)
    except TimeoutError:
        raise Rejected(408, f"The request took over {BODY_SEC} s to arrive.", {"connection": "close"}) from None
    raise too_large


def replay(body: bytes, receive: Receive) -> Receive:
    """Gives a body that was already read to the next reader."""
    unread = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
