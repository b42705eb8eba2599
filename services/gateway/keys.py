"""The key store: Redis holds it, and each gateway follows it with a copy."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress

import msgspec

from bus_schema.base import AGENT_GRANTS, OWNER, Caller
from bus_schema.calls import Resync
from bus_schema.codec import encode
from bus_schema.keys import CreateKey, Key, KeyCreated, KeysChanged
from services.bus import Bus, Conflict, Step
from services.config.home import home_secret
from services.gateway.key_rules import MAX_DAYS, plan_key
from services.toolkit import Failed, NotFound, Refused
from services.toolkit.secret import hash_secret, new_secret
from services.toolkit.text import moment

MAX_LIVE_KEYS = 10_000
MAX_DESCENDANTS = 200
ENDED_KEPT_SEC = 90 * 86400
LAST_WORDS_SEC = 0.4  # for a stopped call's reply, before its connection is cut


class _Stored(msgspec.Struct):
    key: Key
    hash: str


_decode = msgspec.msgpack.Decoder(_Stored).decode


class Keys:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._table = bus, bus.key("keys")
        self._by_id: dict[str, _Stored] = {}
        self._by_hash: dict[str, Key] = {}
        self._open: defaultdict[str, set[asyncio.Timeout]] = defaultdict(set)
        own_hash = hash_secret(home_secret("agent"))
        now = time.time()
        own = Key(f"k_{own_hash[:10]}", OWNER.label, (*AGENT_GRANTS, "audit"), now, now + MAX_DAYS * 86400, owner=True)
        self._own = _Stored(own, own_hash)
        self.own = own
        """The key that the owner's commands use to act as an agent. It lives in the home."""

    async def open(self) -> "Keys":
        bus = self._bus
        bus.on(KeysChanged, lambda changed: bus.spawn(self.load(*changed.ids)))
        bus.on(Resync, lambda _: bus.spawn(self.load()))
        await self.load()
        bus.spawn(self._keep_up())
        return self

    async def load(self, *ids: str) -> None:
        """Reads these keys again, or all."""
        command = ("HMGET", self._table, *ids) if ids else ("HVALS", self._table)
        stored = [_decode(each) for each in await self._bus.read(*command, patience=math.inf) if each]
        if not ids:
            self._by_id, self._by_hash = {}, {}
        for each in (*stored, self._own):
            self._by_id[each.key.id], self._by_hash[each.hash] = each, each.key
        self._cut_ended()

    def all(self) -> list[Key]:
        return sorted((each.key for each in self._by_id.values() if not each.key.owner), key=lambda key: key.issued)

    def get(self, id: str) -> Key:
        if id not in self._by_id:
            raise NotFound(f"There is no key {id[:40]!r}. List the keys to see their ids.")
        return self._by_id[id].key

    def lineage(self, key: Key) -> Iterator[Key]:
        """The key as it is now, and its ancestors."""
        stored = self._by_id.get(key.id)
        while stored:
            yield stored.key
            stored = self._by_id.get(stored.key.parent)

    def why_ended(self, key: Key) -> str:
        """Empty while the key is good."""
        now = time.time()
        for each in self.lineage(key):
            if each.expires <= (each.revoked or now):
                return f"expired on {moment(each.expires)}"
            if each.revoked:
                return f"was revoked on {moment(each.revoked)}"
        return "" if key.id in self._by_id else "no longer exists"

    async def by_hash(self, hash: str) -> Key:
        """The live key with this hash. Raises `Refused`, with what to do."""
        if hash not in self._by_hash and (id := await self._bus.read("HGET", self._bus.key("hashes"), hash)):
            await self.load(id.decode())  # Made a moment ago, through another gateway.
        if not (key := self._by_hash.get(hash)):
            raise Refused("This key is not known here. Ask the bridge's owner for one (`hawser connect`).")
        if why := self.why_ended(key):
            raise Refused(f"This key {why}. Ask the bridge's owner for a new one (`hawser connect`).")
        return key

    def create(self, asked: CreateKey, by: Caller, step: Step) -> KeyCreated:
        """Adds a new key to `step`."""
        parent = self.get(asked.parent) if asked.parent else None
        live = [key for key in self.all() if not key.revoked]
        if len(live) >= MAX_LIVE_KEYS:
            raise Refused(f"There are {MAX_LIVE_KEYS} keys already. Revoke some first.")
        if parent:
            if why := self.why_ended(parent):
                raise Refused(f"The parent key {why}.")
            *_, eldest = self.lineage(parent)
            if len([key for key in self.family(eldest) if not key.revoked]) > MAX_DESCENDANTS:
                raise Refused(f"Key {eldest.id} has {MAX_DESCENDANTS} descendants already. Revoke some first.")
        key, secret = plan_key(asked, parent, time.time()), new_secret()
        step.write("HSET", self._table, key.id, encode(_Stored(key, hash_secret(secret))))
        step.write("HSET", self._bus.key("hashes"), hash_secret(secret), key.id)
        step.publish(KeysChanged((key.id,)))
        step.record("key", by, outcome="created", detail=f"{key.id} ({key.label})", data=msgspec.to_builtins(key))
        return KeyCreated(key, secret)

    def family(self, key: Key) -> list[Key]:
        """The key and all its descendants."""
        children = defaultdict(list)
        for stored in self._by_id.values():
            children[stored.key.parent].append(stored.key)
        family = [key]
        for member in family:
            family += children[member.id]
        return family

    def revoke(self, id: str, by: Caller | None, step: Step, outcome: str = "revoked") -> list[Key]:
        """Adds to `step` the end of a key, its descendants and their calls."""
        if self.get(id).owner:
            raise Refused("That key is the owner's own. To replace it, delete secrets/agent in the home and restart.")
        ended = [
            msgspec.structs.replace(key, revoked=time.time()) for key in self.family(self.get(id)) if not key.revoked
        ]
        for key in ended:
            step.write("HSET", self._table, key.id, encode(_Stored(key, self._by_id[key.id].hash)))
            step.record("key", by, outcome=outcome, detail=f"{key.id} ({key.label})", data={"id": key.id})
        if ids := tuple(key.id for key in ended):
            step.publish(KeysChanged(ids, ended=True))
            step.halt("its key expired" if outcome == "expired" else "its key was revoked", *ids)
        return ended

    @asynccontextmanager
    async def while_live(self, key: Key) -> AsyncIterator[None]:
        """Raises `TimeoutError` in its body when the key ends."""
        async with asyncio.timeout(None) as limit:
            self._open[key.id].add(limit)
            try:
                yield
            finally:
                self._open[key.id].discard(limit)
                if not self._open[key.id]:
                    del self._open[key.id]

    def _cut_ended(self) -> None:
        soon = asyncio.get_running_loop().time() + LAST_WORDS_SEC
        for id, limits in self._open.items():
            if id not in self._by_id or self.why_ended(self.get(id)):
                for limit in limits:
                    if limit.when() is None:
                        limit.reschedule(soon)

    async def _keep_up(self) -> None:
        """Shares the owner's key with other gateways, ends keys as they expire, and forgets those long ended."""
        with suppress(Failed):
            step = self._bus.step()
            step.write("HSET", self._table, self.own.id, encode(self._own))
            step.write("HSET", self._bus.key("hashes"), self._own.hash, self.own.id)
            await self._bus.commit(step, patience=math.inf)
        while True:
            await asyncio.sleep(0.5)
            now = time.time()
            self.own.expires = now + MAX_DAYS * 86400
            for stored in [each for each in self._by_id.values() if each.key.expires < now or each.key.revoked]:
                with suppress(Failed, Conflict):
                    await self._retire(stored, now)

    async def _retire(self, stored: _Stored, now: float) -> None:
        key = stored.key
        if key.owner or (key.revoked and now - key.revoked < ENDED_KEPT_SEC):
            return
        step = self._bus.step()
        step.expect(await self._bus.read("HGET", self._table, key.id), "HGET", self._table, key.id)
        await self.load(key.id)
        if key.revoked:
            step.write("HDEL", self._table, key.id)
            step.write("HDEL", self._bus.key("hashes"), stored.hash)
            await self._bus.commit(step)
            await self.load()
        elif self.revoke(key.id, None, step, "expired"):
            await self._bus.commit(step)
