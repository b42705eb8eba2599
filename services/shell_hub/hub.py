"""Admits machines, and keeps the catalogue true to who is there."""

import asyncio
import hmac
import secrets
import time
from contextlib import suppress
from http import HTTPStatus

import msgspec
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from bus_schema.calls import Failure
from bus_schema.catalogue import Offer, Presence
from bus_schema.codec import Undecodable, decode_frame
from bus_schema.link import LINK_PATH, Hello, Welcome
from bus_schema.streams import LOCAL, machine_target
from services.bus import Bus, Catalogue
from services.bus.catalogue import announce
from services.bus.serving import is_served, turn_away
from services.config.home import home_secret
from services.shell_hub.link import Link
from services.toolkit import Failed
from services.toolkit.secret import bearer

HELLO_SEC = 10
SWEEP_SEC = 5
GIVE_UP_SEC = 86_400
"""A call in flight waits this long for its machine to return, so that it outlasts a night's sleep."""


class Hub:
    def __init__(self, bus: Bus, catalogue: Catalogue) -> None:
        self._bus, self._catalogue = bus, catalogue
        self._local_secret = home_secret("machine").encode()
        self._sockets: dict[str, ServerConnection] = {}
        self.closing = False

    async def admit(self, socket: ServerConnection, request: Request) -> Response | None:
        if request.path != LINK_PATH:
            return socket.respond(HTTPStatus.NOT_FOUND, "Not found.\n")
        secret = bearer("".join(request.headers.get_all("authorization")))
        if not hmac.compare_digest(secret.encode(errors="replace"), self._local_secret):
            return socket.respond(HTTPStatus.UNAUTHORIZED, "This key is not known here.\n")
        return None

    async def attend(self, socket: ServerConnection) -> None:
        with suppress(ConnectionClosed, Undecodable, TimeoutError):
            async with asyncio.timeout(HELLO_SEC):
                hello = decode_frame(await socket.recv(decode=False))
            if isinstance(hello, Hello):
                await self._serve(socket, machine_target(LOCAL), hello.offer)

    async def _serve(self, socket: ServerConnection, target: str, offer: Offer) -> None:
        if older := self._sockets.get(target):
            older.transport.abort()
        self._sockets[target] = socket
        presence = Presence(LOCAL, True, time.time(), str(socket.remote_address[0]), secrets.token_hex(6))
        offer = msgspec.structs.replace(offer, target=target, presence=presence)
        link = Link(self._bus, socket, target)

        def update(hello: Hello) -> None:
            nonlocal offer
            offer = msgspec.structs.replace(hello.offer, target=target, presence=presence)
            self._bus.spawn(self._announce(offer, "changed"))

        try:
            await link.send(Welcome(time.time()))
            self._bus.spawn(self._announce(offer, "connected"))
            await link.run(update)
        finally:
            if self._sockets[target] is socket:
                del self._sockets[target]
                if not self.closing:  # The machine will be back as soon as a hub is.
                    await self._mark_away(offer)

    async def _announce(self, offer: Offer, outcome: str) -> None:
        step = self._bus.step()
        announce(self._bus, step, offer)
        step.record("machine", target=offer.target, outcome=outcome, data=dict(offer.facts))
        await self._bus.commit(step, patience=float("inf"))

    async def _mark_away(self, offer: Offer) -> None:
        assert offer.presence
        presence = msgspec.structs.replace(offer.presence, online=False, since=time.time())
        await self._announce(msgspec.structs.replace(offer, presence=presence), "left")

    async def sweep_forever(self) -> None:
        """Notices machines whose hub died, and answers the calls of those that are away."""
        while True:
            await asyncio.sleep(SWEEP_SEC)
            for offer in list(self._catalogue.offers.values()):
                if offer.presence and offer.target not in self._sockets:
                    with suppress(Failed):
                        await self._sweep(offer, offer.presence)

    async def _sweep(self, offer: Offer, presence: Presence) -> None:
        since = time.time() - presence.since
        if since < SWEEP_SEC or await is_served(self._bus, offer.target):
            return None
        if presence.online:
            return await self._mark_away(offer)
        await turn_away(self._bus, offer.target, Failure("not_started", f"{offer.target} is away, so nothing ran."))
        if since > GIVE_UP_SEC:
            lost = Failure("unknown", f"Outcome unknown: {offer.target} left during this call and has not returned.")
            await turn_away(self._bus, offer.target, lost, begun=True)
