"""The console's HTTP side. Any local program or web page can reach loopback, so each request proves itself."""

import functools
import re
from pathlib import Path

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from services.console.api import ENDPOINTS
from services.console.context import Console
from services.lib.config.layers import ConfigError
from services.lib.secrets.tokens import bearer
from services.lib.tools import Failed, Invalid

MAX_BODY = 4 << 20
MAX_LOGIN_BODY = 1024
STATIC = Path(__file__).with_name("static")
HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)  # any port, for `ssh -L`
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "cf-connecting-ip")


class _Login(msgspec.Struct):
    code: str


class App:
    def __init__(self, console: Console) -> None:
        self._console = console

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            response = _check_host_and_origin(request) or await self._answer(request)
        except (Failed, ConfigError, OSError) as error:
            # The request was served, and this is its answer; a browser would log another status as a fault.
            response = _json({"error": str(error)})
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            response = _json({"error": f"That request can't be read: {error}."}, 400)
        except ClientDisconnect:
            return
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        path = request.scope["path"]
        logins = self._console.logins
        if request.method in ("GET", "HEAD") and (file := _static_files().get(path)):
            return Response(file.read_bytes(), headers=HEADERS, media_type=MEDIA_TYPES[file.suffix])
        if request.method != "POST" or not path.startswith("/api/"):
            return _json({"error": "There is no such page."}, 404)
        if path == "/api/login":
            login = msgspec.json.decode(await _body(request, MAX_LOGIN_BODY), type=_Login)
            return _json({"value": await logins.log_in(login.code)})
        token = bearer(request.headers.get("authorization", ""))
        if not await logins.is_valid(token):
            return _json({"error": "Log in with a link from `hawser console`."}, 401)
        if path == "/api/logout":
            await logins.log_out(token)
            return _json({"value": None})
        if not (endpoint := ENDPOINTS.get(path.removeprefix("/api/"))):
            return _json({"error": "There is no such request."}, 404)
        argument_type, handler = endpoint
        arguments: object = msgspec.json.decode(await _body(request, MAX_BODY), type=argument_type)
        return _json({"value": await handler(self._console, arguments)})


def _check_host_and_origin(request: Request) -> Response | None:
    host = request.headers.get("host", "")
    if not _LOOPBACK.fullmatch(host) or any(name in request.headers for name in _PROXY_HEADERS):
        return _json({"error": "The console answers only on 127.0.0.1. From elsewhere, use `ssh -L`."}, 421)
    if request.headers.get("origin", f"http://{host}").lower() != f"http://{host}".lower():
        return _json({"error": "Only the console's own page may call it."}, 403)
    return None


async def _body(request: Request, most: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise Invalid(f"This request may have {most >> 10} KiB at most. Send less.")
    return bytes(body)


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, HEADERS, "application/json")


@functools.cache
def _static_files() -> dict[str, Path]:
    files = (path for path in STATIC.rglob("*") if path.suffix in MEDIA_TYPES)
    return {"/": STATIC / "index.html"} | {f"/{path.relative_to(STATIC).as_posix()}": path for path in files}
