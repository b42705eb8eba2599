"""Gives each admitted machine its link, and keeps the catalogue true to who is there."""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress
from typing import Any

from msgspec import Raw
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed

from bus_schema.base import Envelope
from bus_schema.calls import Failure, Resync
from bus_schema.catalogue import Offer, OfferChanged, Presence
from bus_schema.codec import Undecodable, decode_frame, encode
from bus_schema.keys import KeysChanged
from bus_schema.link import MACHINE_NAME, MAX_FRAME, Hello, LinkDropped
from bus_schema.link import Refused as RefusedFrame
from bus_schema.streams import LOCAL, machine_name, machine_target
from services.lib.bus import Bus, Catalogue
from services.lib.tools import Failed, NotStarted, Refused
from services.shell_hub.admission import LOCAL_KEY, Socket
from services.shell_hub.announcer import Announcer, away
from services.shell_hub.claims import Claims
from services.shell_hub.machine_connection import TRY_AGAIN, MachineConnection
from services.shell_hub.replicas import new_link_id
from services.shell_hub.validation import own_tools, vet_offer

log = logging.getLogger(__name__)

HELLO_SEC = 10
PIECE_SEC = 90
KEY_ENDED = "Its key was revoked or has expired. Ask the bridge's owner for a new bundle."
FORGOTTEN = "The bridge's owner removed it. `hawser agent-shell` joins again."
REPLACED = "Another daemon connected with this key and name. Give each machine its own, with --name."


class Hub:
    def __init__(self, bus: Bus, catalogue: Catalogue, claims: Claims) -> None:
        self._bus = bus
        self._catalogue = catalogue
        self._claims = claims
        self.links: dict[str, MachineConnection] = {}  # by target
        self._own_offers: list[Offer] = []
        self._own = own_tools(())
        self._ended_keys: deque[str] = deque(maxlen=1000)  # for a key that ends between its check and its hello
        self.closing = False
        self._follow_own_tools()
        catalogue.on_change(self._follow_own_tools)
        bus.on(KeysChanged, self._end_keys)
        bus.on(OfferChanged, lambda event: self._review(event.target))
        bus.on(Resync, lambda _: self._review(*self.links))
        bus.on(LinkDropped, self._drop)

    async def handle(self, socket: ServerConnection) -> None:
        assert isinstance(socket, Socket)
        try:
            hello = decode_frame(await asyncio.wait_for(socket.recv(decode=False), HELLO_SEC))
            if isinstance(hello, Hello):
                socket.protocol.max_message_size = MAX_FRAME
                await self._serve(socket, hello)
        except Refused as refusal:
            with suppress(ConnectionClosed, Failed):
                await socket.send(encode(RefusedFrame(str(refusal))))
                await self._bus.record("login_failed", socket.key.caller, detail=str(refusal))
        except ConnectionClosed, Undecodable, TimeoutError, Failed:
            pass
        except Exception:  # The library's own log of this is switched off.
            log.exception("a machine's connection crashed")

    async def _serve(self, socket: Socket, hello: Hello) -> None:
        def vet(said: Offer) -> Offer:
            return said if socket.key is LOCAL_KEY else vet_offer(said, socket.key.offers, self._own)

        target = machine_target(_name(socket, hello))
        own = self._own
        presence = Presence(socket.key.id, True, time.time(), socket.address, new_link_id(self._bus))
        announcer = Announcer(target, presence, hello.offer, vet)
        claim = await self._claims.claim(announcer.offer, socket.key_hash, hello.journal[:64])
        link = MachineConnection(self._bus, socket, claim, announcer, self._fetch)
        older = self.links.get(target)
        self.links[target] = link
        if own is not self._own:
            announcer.vet_again()
        try:
            if older:
                await self._retire(older, claim.journal)
                await older.ended.wait()
            if claim.key in self._ended_keys:
                await self._claims.release(claim.name, "revoked", claim.key)
                raise Refused(KEY_ENDED)
            self._review(target)
            await link.send_time()
            await link.run(self._claims)
        finally:
            link.ended.set()
            if self.links.get(target) is link:
                del self.links[target]
                if not self.closing:  # The machine will be back as soon as a hub is.
                    await self._claims.update(claim, away(announcer.offer), "left")

    async def _retire(self, link: MachineConnection, newer_journal: str) -> None:
        if link.claim.journal == newer_journal or link.claim.name == LOCAL:
            link.drop()
        else:
            await link.dismiss(REPLACED)

    def _drop(self, event: LinkDropped) -> None:
        if link := self.links.get(machine_target(event.name)):
            link.drop()

    def _review(self, *targets: str) -> None:
        for link in filter(None, map(self.links.get, targets)):
            self._bus.spawn(self._check_claim(link))

    async def _check_claim(self, link: MachineConnection) -> None:
        """Ends a link that no longer speaks for its machine, whichever replica decided that."""
        claim = await self._claims.get(link.claim.name)
        if not claim or claim.key != link.claim.key:
            await link.remove(KEY_ENDED if link.claim.key in self._ended_keys else FORGOTTEN)
        elif claim.link != link.claim.link:
            await self._retire(link, claim.journal)

    def _end_keys(self, changed: KeysChanged) -> None:
        if changed.ended:
            self._bus.spawn(self.remove_machines_of(set(changed.ids)))

    async def remove_machines_of(self, keys: set[str]) -> None:
        self._ended_keys += keys
        for link in self.links.values():
            if link.claim.key in keys:
                self._bus.spawn(link.remove(KEY_ENDED))
        for claim in await self._claims.all():
            if claim.key in keys:
                await self._claims.release(claim.name, "revoked", claim.key)

    def _follow_own_tools(self) -> None:
        offers = [each for each in self._catalogue.offers.values() if not each.presence or each.presence.key == LOCAL]
        if list(map(id, offers)) != list(map(id, self._own_offers)):
            # Workers come last, so that theirs is the tool that counts where a name is used twice.
            own = own_tools(sorted(offers, key=lambda offer: not offer.presence))
            self._own_offers = offers
            if own != self._own:
                self._own = own
                for link in self.links.values():
                    link.announcer.vet_again()

    async def _fetch(self, call: Envelope[Any]) -> Raw:
        """Fetches a piece of a file: socket to socket if this replica holds the source, else over the bus."""
        offer = self._catalogue.offers.get(call.target)
        if not offer or not offer.presence:
            return Raw(encode(Failure("not_found", f"Machine {machine_name(call.target)} has left the bridge.")))
        try:
            if link := self.links.get(call.target):
                return await asyncio.wait_for(link.ask(call), PIECE_SEC)
            if offer.presence.online:
                return Raw(encode(await self._bus.call(call.target, call.body, call.caller, PIECE_SEC)))
        except TimeoutError, NotStarted:
            pass
        except Failed as error:
            return Raw(encode(error.failure))
        return TRY_AGAIN


def _name(socket: Socket, hello: Hello) -> str:
    if socket.key is LOCAL_KEY:
        return LOCAL
    name = hello.name.lower()
    if name == LOCAL or not MACHINE_NAME.fullmatch(name):
        raise Refused("A machine's name is 1 to 40 letters, digits, dots, dashes or underscores, and not 'local'.")
    return name
