"""What the hub does for machines that hold no socket, and for the owner."""

import asyncio
import time
from contextlib import suppress

from bus_schema.calls import Failure, Resync
from bus_schema.catalogue import Offer, Presence
from bus_schema.keys import ListKeys
from bus_schema.link import ForgetMachine, LinkDropped, ReconnectMachine
from bus_schema.streams import GATEWAY, LOCAL, machine_name, machine_target
from services.lib.bus import Bus, Catalogue, Delivery
from services.lib.bus.serving import fail_calls
from services.lib.tools import Failed, NotFound, NotStarted, Refused, Toolbox
from services.shell_hub.announcer import away
from services.shell_hub.claims import Claims
from services.shell_hub.hub import Hub
from services.shell_hub.replicas import Replicas, hub_of

SWEEP_SEC = 5
GIVE_UP_SEC = 86_400
"""A call in flight waits this long for its machine to return, so that it outlasts a night's sleep."""


class Maintenance:
    def __init__(self, bus: Bus, catalogue: Catalogue, claims: Claims, hub: Hub) -> None:
        self._bus = bus
        self._catalogue = catalogue
        self._claims = claims
        self._hub = hub
        self.toolbox = Toolbox()
        self.toolbox.on(ReconnectMachine, self._reconnect)
        self.toolbox.on(ForgetMachine, self._forget)

    async def _reconnect(self, request: ReconnectMachine, call: Delivery) -> str:
        name = request.name.lower()
        offer = self._catalogue.offers.get(machine_target(name))
        if not offer or not offer.presence:
            raise _unknown(name)
        if not offer.presence.online:
            raise NotStarted(f"Machine {name} is away. It dials by itself while `hawser agent-shell` runs there.")
        call.step.publish(LinkDropped(name))
        return f"Machine {name} is dialling again."

    async def _forget(self, request: ForgetMachine, call: Delivery) -> str:
        name = request.name.lower()
        if name == LOCAL:
            raise Refused("That is the bridge's own machine. Settings switch its files and shell off.")
        if not await self._claims.release(name, "forgotten"):
            raise _unknown(name)
        return f"Forgot machine {name}. Its key can join again until you revoke it."

    async def check_keys_forever(self) -> None:
        """Removes machines whose keys ended while this hub was not listening."""
        resync = asyncio.Event()
        self._bus.on(Resync, lambda _: resync.set())
        while True:
            resync.clear()
            try:
                if keys := {claim.key for claim in await self._claims.all()} - {LOCAL}:
                    live = await self._bus.call(GATEWAY, ListKeys())
                    await self._hub.remove_machines_of(keys - {key.id for key in live.keys})
            except Failed:
                await asyncio.sleep(1)
            else:
                await resync.wait()

    async def sweep_forever(self, replicas: Replicas) -> None:
        """Notices machines whose hub died, and answers the calls of those that are away or gone."""
        while True:
            await asyncio.sleep(SWEEP_SEC)
            with suppress(Failed):
                await self._claims.end_orphaned_calls()
                offers = self._catalogue.offers.values()
                gone = await replicas.gone_among(hub_of(each.presence.link) for each in offers if each.presence)
                for target in list(self._catalogue.offers):
                    if (offer := self._catalogue.offers.get(target)) and offer.presence:
                        await self._sweep(offer, offer.presence, gone)

    async def _sweep(self, offer: Offer, presence: Presence, gone_hubs: set[str]) -> None:
        name = machine_name(offer.target)
        since = time.time() - presence.since
        if link := self._hub.links.get(offer.target):
            if not presence.online:  # Another hub took this one for dead.
                await self._claims.update(link.claim, link.announcer.offer, "connected")
            return
        if presence.online:
            unheld = hub_of(presence.link) in (self._bus.instance, *gone_hubs)
            claim = await self._claims.get(name) if unheld else None
            if claim and claim.link == presence.link:
                await self._claims.update(claim, away(offer), "left")
            return
        if 0 <= since < SWEEP_SEC:
            return
        await fail_calls(self._bus, offer.target, Failure("not_started", f"Machine {name} is away, so nothing ran."))
        if since > GIVE_UP_SEC:
            lost = Failure("unknown", f"Outcome unknown: machine {name} left during this call and has not returned.")
            await fail_calls(self._bus, offer.target, lost, begun=True)


def _unknown(name: str) -> NotFound:
    return NotFound(f"There is no machine {name[:64]!r}. `hawser machines` lists them.")
