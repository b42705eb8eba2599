"""Who may open a socket."""

import asyncio
import hmac
from contextlib import suppress
from http import HTTPStatus

from websockets.asyncio.server import ServerConnection
from websockets.http11 import Request, Response

from bus_schema.keys import CheckKey, Key
from bus_schema.link import LINK_PATH, MAX_HELLO, REFUSED_HEADER
from bus_schema.streams import GATEWAY, LOCAL
from services.lib.bus import Bus
from services.lib.config.home import home_secret
from services.lib.net.heartbeat import Heartbeat
from services.lib.net.rate_limit import TokenBucket
from services.lib.secrets.tokens import bearer, hash_secret
from services.lib.tools import Failed, NotStarted, Refused
from services.shell_hub.claims import Claims

LOCAL_KEY = Key(LOCAL, LOCAL, (), 0, float("inf"), offers=("shell", "files"))
FAILED_LOGINS_PER_MINUTE = 60
DIALS_PER_SEC, DIALS_AT_ONCE = 2, 100
KEYS_REMEMBERED = 10_000
CHECKS_AT_ONCE = 16
"""The machines of a lost hub all dial at once. Let in together, they would all time out half-way, and dial again."""
QUEUE_SEC, CHECK_SEC = 6, 7
OPEN_SEC = QUEUE_SEC + CHECK_SEC + 1
"""A handshake must end in an answer: a proxy takes a hub that hangs up for broken."""


class Socket(Heartbeat, ServerConnection):
    key: Key
    key_hash: str
    address: str


class Admission:
    def __init__(self, bus: Bus, claims: Claims) -> None:
        self._bus = bus
        self._claims = claims
        self._local_hash = hash_secret(home_secret("machine"))
        # There is one limit for all, since behind a tunnel an address proves nothing.
        self._failures = TokenBucket.per_minute(FAILED_LOGINS_PER_MINUTE)
        self._checking = asyncio.Semaphore(CHECKS_AT_ONCE)
        self._dials: dict[str, TokenBucket] = {}

    async def admit(self, socket: ServerConnection, request: Request) -> Response | None:
        assert isinstance(socket, Socket)
        if request.path != LINK_PATH:
            return socket.respond(HTTPStatus.NOT_FOUND, "Not found.\n")
        socket.key_hash = hash_secret(bearer("".join(request.headers.get_all("authorization"))))
        socket.address = ("".join(request.headers.get_all("cf-connecting-ip")) or str(socket.remote_address[0]))[:64]
        if hmac.compare_digest(socket.key_hash, self._local_hash):
            socket.key = LOCAL_KEY
            return None
        socket.protocol.max_message_size = MAX_HELLO
        try:
            # A flood of wrong keys must not lock out the machines that have joined.
            if self._failures.left < 1 and not await self._claims.knows(socket.key_hash):
                return socket.respond(HTTPStatus.TOO_MANY_REQUESTS, "Too many failed logins. Try again soon.\n")
            socket.key = await self._check(socket.key_hash)
        except Refused as refusal:
            if self._failures.take():
                with suppress(Failed):
                    await self._bus.record("login_failed", detail=str(refusal), data={"address": socket.address})
            response = socket.respond(HTTPStatus.UNAUTHORIZED, f"{refusal}\n")
            response.headers[REFUSED_HEADER] = "1"
            return response
        except Failed as error:
            return socket.respond(HTTPStatus.SERVICE_UNAVAILABLE, f"{error}\n")
        if not self._may_dial(socket.key.id):
            return socket.respond(HTTPStatus.TOO_MANY_REQUESTS, "This key dials too often. Try again soon.\n")
        return None

    async def _check(self, key_hash: str) -> Key:
        try:
            await asyncio.wait_for(self._checking.acquire(), QUEUE_SEC)
        except TimeoutError:
            raise NotStarted("Many machines are dialling just now. Try again soon.") from None
        try:
            (key,) = (await self._bus.call(GATEWAY, CheckKey(key_hash), timeout=CHECK_SEC)).keys
        finally:
            self._checking.release()
        if not key.offers:
            raise Refused("This key lets a machine offer nothing. Make one with --enable-shell or --enable-files.")
        return key

    def _may_dial(self, key: str) -> bool:
        bucket = self._dials.setdefault(key, TokenBucket(DIALS_PER_SEC, DIALS_AT_ONCE))
        if len(self._dials) > KEYS_REMEMBERED:
            del self._dials[next(iter(self._dials))]
        return bucket.take()
