"""Whose each machine's name is, and which link speaks for it. Hub replicas agree on that through Redis alone."""

import math
import time
from contextlib import suppress

import msgspec

from bus_schema.calls import Failure
from bus_schema.catalogue import Offer
from bus_schema.codec import encode
from bus_schema.streams import machine_name, machine_target
from services.lib.bus import Bus, Conflict, Step
from services.lib.bus.bus import decode_stored, entry_order
from services.lib.bus.catalogue import announce, withdraw
from services.lib.bus.serving import fail_calls
from services.lib.tools import Refused

MAX_NAMES_PER_KEY = 20


class Claim(msgspec.Struct):
    name: str
    key: str
    key_hash: str
    link: str
    journal: str
    inherited: bytes  # the last entry that waited when the key took the name; no clock is steady enough for this
    journal_since: float

    def came_after(self, entry: bytes) -> bool:
        """Whether that call was meant for whoever had the name before."""
        return entry_order(entry.decode()) <= entry_order(self.inherited.decode())


class Claims:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._table, self._gone = bus.key("claims"), bus.key("gone")

    async def get(self, name: str) -> Claim | None:
        stored = await self._bus.read("HGET", self._table, name, patience=math.inf)
        return msgspec.msgpack.decode(stored, type=Claim) if stored else None

    async def all(self) -> list[Claim]:
        return list(decode_stored(Claim, await self._bus.read("HVALS", self._table, patience=math.inf)))

    async def knows(self, key_hash: str) -> bool:
        return bool(await self._bus.read("EXISTS", self._bus.key("names", key_hash)))

    async def claim(self, offer: Offer, key_hash: str, journal: str) -> Claim:
        """Makes a new link the one that speaks for the offer's machine, and announces the offer."""
        while True:
            with suppress(Conflict):
                return await self._try_claim(offer, key_hash, journal)

    async def _try_claim(self, offer: Offer, key_hash: str, journal: str) -> Claim:
        assert offer.presence
        name = machine_name(offer.target)
        step = self._bus.step()
        owned = self._bus.key("names", key_hash)
        claim = Claim(name, offer.presence.key, key_hash, offer.presence.link, journal, b"0-0", time.time())
        held = await self.get(name)
        if not held:
            count = await self._bus.read("SCARD", owned)
            if count >= MAX_NAMES_PER_KEY:
                raise Refused(f"This key has {count} machines already. Ask the owner for a bundle of its own.")
            step.expect(count, "SCARD", owned)
            if last := await self._bus.read("XREVRANGE", self._bus.streams.calls(offer.target), "+", "-", "COUNT", 1):
                claim.inherited = last[0][0]
        elif held.key != claim.key:
            raise Refused(
                f"The name {name} belongs to another key ({held.key}). Pick another with --name, "
                f"or have the owner free it with `hawser machines forget {name}`."
            )
        else:
            claim.inherited = held.inherited
            if held.journal == journal:
                claim.journal_since = held.journal_since
        step.expect(encode(held) if held else None, "HGET", self._table, name)
        step.write("HSET", self._table, name, encode(claim))
        step.write("SADD", owned, name)
        self._announce(step, offer, "connected")
        await self._bus.commit(step)
        return claim

    async def update(self, claim: Claim, offer: Offer, outcome: str) -> None:
        """Does nothing if the claim has ended, or a newer link has replaced it."""
        step = self._bus.step()
        step.expect(encode(claim), "HGET", self._table, claim.name)
        self._announce(step, offer, outcome)
        with suppress(Conflict):
            await self._bus.commit(step, patience=math.inf)

    async def release(self, name: str, outcome: str, key: str = "") -> bool:
        """Frees a name (only if it is `key`'s, given one) and takes its machine off the catalogue."""
        while (claim := await self.get(name)) and key in ("", claim.key):
            step = self._bus.step()
            target = machine_target(name)
            step.expect(encode(claim), "HGET", self._table, name)
            step.write("HDEL", self._table, name)
            step.write("SREM", self._bus.key("names", claim.key_hash), name)
            step.write("SADD", self._gone, name)
            withdraw(self._bus, step, target)
            step.record("machine", target=target, key=claim.key, outcome=outcome)
            with suppress(Conflict):
                return await self._bus.commit(step, patience=math.inf)
        return False

    async def end_orphaned_calls(self) -> None:
        """Answers what was left for machines that are gone."""
        for name in map(bytes.decode, await self._bus.read("SMEMBERS", self._gone)):
            target = machine_target(name)
            if not await self.get(name):
                for begun in (False, True):
                    await fail_calls(self._bus, target, orphaned(name, begun), begun=begun)
                if await self._bus.read("XLEN", self._bus.streams.calls(target)):
                    continue
            await self._bus.read("SREM", self._gone, name)

    def _announce(self, step: Step, offer: Offer, outcome: str) -> None:
        assert offer.presence
        announce(self._bus, step, offer)
        data = offer.facts | {"address": offer.presence.address}
        step.record("machine", target=offer.target, key=offer.presence.key, outcome=outcome, data=data)


def orphaned(name: str, begun: bool) -> Failure:
    if begun:
        return Failure("unknown", f"Outcome unknown: machine {name} was removed from the bridge during this call.")
    return Failure("not_started", f"Machine {name} was removed from the bridge, so nothing ran.")
