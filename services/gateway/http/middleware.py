"""Every HTTP request passes here first: Host and Origin, the key, and limits of size and rate."""

import codecs
import functools
from collections import Counter
from contextlib import suppress

import msgspec
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bus_schema.keys import Key
from bus_schema.mcp_protocol import PARSE_ERROR
from services.gateway.access.keys import UnknownKey
from services.gateway.access.login_limits import FailedLogins
from services.gateway.access.usage import Origin
from services.gateway.calls.context import Gateway
from services.gateway.calls.public_addresses import public_url
from services.gateway.http.health import Health
from services.gateway.http.host_checks import base_url, origin_is_own, origin_listed
from services.gateway.mcp.endpoint import Headers
from services.gateway.oauth.grants import ACCESS_PREFIX, Grants, TokenLapsed
from services.lib.net.request_bodies import MAX_BODY, SMALL_BODY, Rejected, json_flaw, lingering, read_body, replay
from services.lib.secrets.tokens import bearer, hash_secret
from services.lib.tools import Failed, Refused
lazy from services.gateway.http.rest import build_rest_app
lazy from services.gateway.oauth.endpoints import build_oauth_app

MAX_OAUTH_BODY = 32 << 10
MAX_HELD = 128 << 20
"""This many bytes of one key's large bodies may be in memory at once."""
REQUESTS_PER_CALL = 4
"""A key may have this many requests open, streams among them, for each call that it may have in flight."""
OAUTH_PATHS = ("/oauth/", "/.well-known/")
OPEN_PATHS = ("/install/",)
STREAMED_PATHS = ("/api/upload",)
"""Routes under these read their own bodies, within limits of their own."""

_SOON = {"retry-after": "1"}
_FOREIGN_HOST = "This bridge does not answer to that name. Its owner can add it with --allowed-hosts."


async def respond(send: Send, status: int, body: object, headers: dict[str, str] | None = None) -> None:
    data = msgspec.json.encode(body)
    fields = {"content-type": "application/json", "content-length": str(len(data))} | (headers or {})
    encoded = [(name.encode(), value.encode()) for name, value in fields.items()]
    await send({"type": "http.response.start", "status": status, "headers": encoded})
    await send({"type": "http.response.body", "body": data})


class Middleware:
    """It adds `base_url` and `origin` to `scope`, and on the paths that need a key also `key` and `body`."""

    def __init__(self, gateway: Gateway, mcp: ASGIApp) -> None:
        self._gateway = gateway
        self._mcp = mcp
        self._health = Health(gateway)
        self._grants = Grants(gateway)
        self._failed = FailedLogins(gateway.bus)
        self._held: Counter[str] = Counter()

    @functools.cached_property
    def _rest(self) -> ASGIApp:
        return build_rest_app(self._gateway)  # Its import is lazy, since FastAPI loads slowly and MCP does without it.

    @functools.cached_property
    def _oauth(self) -> ASGIApp:
        return build_oauth_app(self._gateway, self._grants, self._failed)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers: Headers = dict(scope["headers"])
        settings = self._gateway.settings.now.gateway
        public = public_url(self._gateway)
        host = headers.get(b"host", b"")
        try:
            base = base_url(host, headers.get(b"x-forwarded-proto"), public, settings.host, settings.allowed_hosts)
            if not base:
                raise Rejected(421, _FOREIGN_HOST)
            scope["base_url"] = base
            page = headers.get(b"origin", b"").decode("latin-1")
            if page and not origin_is_own(page, host.decode("latin-1"), base):
                if not origin_listed(page, settings.allowed_origins):
                    raise Rejected(403, "That origin may not call. The owner can list it in gateway.allowed_origins.")
                send = _with_cors(send, headers)
                if scope["method"] == "OPTIONS":
                    return await respond(send, 200, {})
            peer = headers.get(b"cf-connecting-ip", b"")[:64].decode("latin-1") or (scope["client"] or ("",))[0]
            scope["origin"] = Origin(peer, via=public if base == public else "")
            await self._route(scope, headers, receive, send)
        except Rejected as rejected:
            if headers.get(b"connection", b"").lower() == b"close" and _content_length(headers) > SMALL_BODY:
                send = lingering(send, receive)
            await respond(send, rejected.status, {"error": rejected.message}, rejected.headers)

    async def _route(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        path = scope["path"].rstrip("/")
        key_in_url = path.startswith("/k/")
        if key_in_url:
            secret, _, rest = path.removeprefix("/k/").partition("/")
            path = scope["path"] = f"/{rest}"
            scope["raw_path"] = path.encode()
        else:
            secret = bearer(headers.get(b"authorization", b"").decode("latin-1"))
        if path == "/healthz":
            good = await self._health.is_good()
            await respond(send, 200 if good else 503, {"ok": good})
        elif path.startswith(OAUTH_PATHS):
            scope["path"] = path
            body = await read_body(_content_length(headers), receive, MAX_OAUTH_BODY)
            await self._oauth(scope, replay(body, receive), send)
        elif path.startswith(OPEN_PATHS) and scope["method"] in ("GET", "HEAD"):
            await self._rest(scope, receive, send)
        else:
            key = scope["key"] = await self._authenticate(secret, scope, key_in_url)
            self._check_load(key)
            try:
                async with self._gateway.keys.while_live(key) as limit:
                    await self._serve(key, path, scope, headers, receive, send)
            except TimeoutError:
                if not limit.expired():
                    raise
                await _cut_off(send, f"This key {self._gateway.keys.why_ended(key.id)}.")

    async def _authenticate(self, secret: str, scope: Scope, key_in_url: bool) -> Key:
        try:
            if secret.startswith(ACCESS_PREFIX):
                return await self._grants.key_of(secret, scope["base_url"])
            if not secret:
                raise Refused("A key is needed: send `Authorization: Bearer KEY`, use /k/KEY/mcp, or log in by OAuth.")
            return await self._gateway.keys.by_hash(hash_secret(secret))
        except Refused as refusal:
            if not isinstance(refusal, TokenLapsed):
                await self._failed.record(str(refusal), scope["origin"].address)
            # The others always get their 401, which is what makes an OAuth client log in or refresh.
            if isinstance(refusal, UnknownKey) and not self._failed.guesses.take():
                raise Rejected(429, f"There are too many failed logins. {refusal}", _SOON) from None
            details = ['error="invalid_token"'] if secret else []
            if not key_in_url:
                details.append(f'resource_metadata="{scope["base_url"]}/.well-known/oauth-protected-resource/mcp"')
            raise Rejected(401, str(refusal), {"www-authenticate": f"Bearer {', '.join(details)}".strip()}) from None
        except Failed as error:
            raise Rejected(503, str(error), _SOON) from None

    def _check_load(self, key: Key) -> None:
        if self._gateway.usage.over_rate(key.id):
            raise Rejected(429, "This key is over its limit of requests a second. Slow down.", _SOON)
        most_open = REQUESTS_PER_CALL * self._gateway.settings.now.gateway.concurrent_calls
        if self._gateway.keys.open_requests(key) >= most_open:
            raise Rejected(429, "This key has too many requests open. Wait for one to end.", _SOON)

    async def _serve(self, key: Key, path: str, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        if path.startswith(STREAMED_PATHS):
            return await self._rest(scope, receive, send)
        if headers.get(b"content-encoding", b"").lower() not in (b"", b"identity", b"utf-8"):
            raise Rejected(415, "Send the body without a Content-Encoding.", {"accept-encoding": "identity"})
        is_mcp = path == "/mcp"
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            held += size
            self._held[key.id] += size
            if self._held[key.id] > MAX_HELD:
                raise Rejected(429, "This key has too many large requests open. Wait for one to end.", _SOON)

        try:
            body = await read_body(_content_length(headers), receive, MAX_BODY, hold)
            body = scope["body"] = body.removeprefix(codecs.BOM_UTF8)
            self._gateway.usage.count(key.id, scope["origin"], len(body), uses=int(not is_mcp))
            if body and (flaw := json_flaw(body)):
                error = {"jsonrpc": "2.0", "id": None, "error": {"code": PARSE_ERROR, "message": flaw}}
                return await respond(send, 400, error if is_mcp else {"error": flaw})
            if why := self._gateway.keys.why_ended(key.id):  # The body may have been slow to come.
                return await _cut_off(send, f"This key {why}.")
            app = self._mcp if is_mcp else self._rest
            await app(scope, replay(body, receive), send)
        finally:
            if held:
                self._held -= Counter({key.id: held})


def _content_length(headers: Headers) -> int:
    return int(headers.get(b"content-length", 0))


async def _cut_off(send: Send, why: str) -> None:
    try:
        await respond(send, 401, {"error": why}, {"www-authenticate": 'Bearer error="invalid_token"'})
    except RuntimeError:  # The response had begun.
        with suppress(RuntimeError):
            await send({"type": "http.response.body"})


def _with_cors(send: Send, request: Headers) -> Send:
    fields = [
        (b"access-control-allow-origin", request[b"origin"]),
        (b"access-control-expose-headers", b"mcp-session-id, mcp-protocol-version, www-authenticate, retry-after"),
        (b"vary", b"origin"),
    ]
    if b"access-control-request-method" in request:
        fields += [
            (b"access-control-allow-methods", b"GET, POST, PUT, DELETE"),
            (b"access-control-allow-headers", request.get(b"access-control-request-headers", b"")),
            (b"access-control-allow-private-network", b"true"),
            (b"access-control-max-age", b"600"),
        ]

    async def with_fields(message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*message.get("headers", ()), *fields]}
        await send(message)

    return with_fields
