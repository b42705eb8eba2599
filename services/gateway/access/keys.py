"""The key store: Redis holds it, and each gateway follows it with a copy."""

import asyncio
import bisect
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
from services.gateway.access.key_rules import MAX_DAYS, plan_key
from services.lib.bus import Bus, Conflict, Step
from services.lib.config.home import home_dir, home_secret, write_private
from services.lib.runtime.text import moment
from services.lib.secrets.redact import redact_text
from services.lib.secrets.tokens import hash_secret, new_secret
from services.lib.tools import Failed, NotFound, Refused

MAX_LIVE_KEYS = 10_000
MAX_DESCENDANTS = 200
ENDED_KEPT_SEC = 90 * 86400
MAX_ENDED_KEYS = 5000
FORGOTTEN_AT_ONCE = 1000
SWEEP_SEC = 0.4
LAST_WORDS_SEC = 0.4  # for a stopped call's reply, before its connection is cut


class UnknownKey(Refused):
    """A guess, as against a key that has ended."""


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
        self._ending: dict[str, float] = {}
        """When this gateway revoked keys that its copy still shows as live. Its answer may be faster than the copy."""
        own_hash = hash_secret(home_secret("agent"))
        now = time.time()
        own = Key(f"k_{own_hash[:10]}", OWNER.label, (*AGENT_GRANTS, "audit"), now, now + MAX_DAYS * 86400, owner=True)
        self._own = _Stored(own, own_hash)
        self.own = own
        """The key that the owner's commands use to act as an agent. It lives in the home."""

    async def open(self) -> Keys:
        bus = self._bus
        bus.on(KeysChanged, lambda changed: bus.spawn(self.load(*changed.ids)))
        bus.on(Resync, lambda _: bus.spawn(self.load()))
        await self.load()
        with suppress(Failed, OSError):  # A full disk must not keep the gateway from starting.
            await self._share_own()
        bus.spawn(self._keep_up())
        return self

    async def load(self, *ids: str) -> None:
        """Reads these keys again, or all."""
        command = ("HMGET", self._table, *ids) if ids else ("HVALS", self._table)
        stored = [_decode(each) for each in await self._bus.read(*command, patience=math.inf) if each]
        if not ids:
            self._by_id, self._by_hash = {}, {}
        for id in ids:
            if earlier := self._by_id.pop(id, None):
                del self._by_hash[earlier.hash]
        for each in (*stored, self._own):
            self._by_id[each.key.id], self._by_hash[each.hash] = each, each.key
            if each.key.revoked:
                self._ending.pop(each.key.id, None)
        self._cut_ended()

    def all(self) -> list[Key]:
        return sorted((each.key for each in self._by_id.values() if not each.key.owner), key=lambda key: key.issued)

    def __contains__(self, id: str) -> bool:
        return id in self._by_id

    def get(self, id: str) -> Key:
        if id not in self._by_id:
            raise NotFound(f"There is no key {redact_text(id, 40)!r}. List the keys to see their ids.")
        return self._by_id[id].key

    def lineage(self, key: Key) -> Iterator[Key]:
        """The key as it is now, and its ancestors."""
        stored = self._by_id.get(key.id)
        while stored:
            yield stored.key
            stored = self._by_id.get(stored.key.parent)

    def why_ended(self, key: Key) -> str:
        """Empty while the key is good."""
        now, id = time.time(), key.id
        while id:
            if id not in self._by_id:
                return "no longer exists"
            each = self._by_id[id].key
            revoked = each.revoked or self._ending.get(id)
            if each.expires <= (revoked or now):
                return f"expired on {moment(each.expires)}"
            if revoked:
                return f"was revoked on {moment(revoked)}"
            id = each.parent
        return ""

    async def by_hash(self, hash: str) -> Key:
        """The live key with this hash. Raises `Refused`, with what to do."""
        if hash not in self._by_hash and await self._bus.read("HEXISTS", self._bus.key("hashes"), hash):
            await self.load()  # Made a moment ago, through another gateway.
        if not (key := self._by_hash.get(hash)):
            raise UnknownKey("This key is not known here. Ask the bridge's owner for one (`hawser connect`).")
        return self._live(key)

    async def by_id(self, id: str) -> Key:
        """The live key with this id, which Redis is known to have had."""
        if id not in self._by_id:
            await self.load()
        if id not in self._by_id:
            raise Refused("This key no longer exists. Ask the bridge's owner for a new one (`hawser connect`).")
        return self._live(self._by_id[id].key)

    def _live(self, key: Key) -> Key:
        if why := self.why_ended(key):
            raise Refused(f"This key {why}. Ask the bridge's owner for a new one (`hawser connect`).")
        return key

    def create(self, asked: CreateKey, by: Caller, step: Step) -> KeyCreated:
        """Adds a new key to `step`."""
        parent = self.get(asked.parent) if asked.parent else None
        if sum(not each.key.revoked for each in self._by_id.values()) > MAX_LIVE_KEYS:
            raise Refused(f"There are {MAX_LIVE_KEYS} keys already. Revoke some first.")
        if parent:
            if why := self.why_ended(parent):
                raise Refused(f"The parent key {why}.")
            *_, eldest = self.lineage(parent)
            if len([key for key in self.family(eldest) if not key.revoked]) > MAX_DESCENDANTS:
                raise Refused(f"Key {eldest.id} has {MAX_DESCENDANTS} descendants already. Revoke some first.")
        key, secret = plan_key(asked, parent, time.time()), new_secret()
        self._store(_Stored(key, hash_secret(secret)), step)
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
        """Adds to `step` the end of a key, its descendants and their calls. This gateway refuses them at once."""
        if self.get(id).owner:
            raise Refused("That key is the owner's own. To replace it, delete secrets/agent in the home and restart.")
        ended = [
            msgspec.structs.replace(key, revoked=time.time()) for key in self.family(self.get(id)) if not key.revoked
        ]
        for key in ended:
            self._ending[key.id] = key.revoked
            self._store(_Stored(key, self._by_id[key.id].hash), step)
            step.record("key", by, outcome=outcome, detail=f"{key.id} ({key.label})", data={"id": key.id})
        if ids := tuple(key.id for key in ended):
            step.publish(KeysChanged(ids, ended=True))
            step.halt("its key expired" if outcome == "expired" else "its key was revoked", *ids)
        return ended

    def open_requests(self, key: Key) -> int:
        return len(self._open.get(key.id, ()))

    @asynccontextmanager
    async def while_live(self, key: Key) -> AsyncIterator[asyncio.Timeout]:
        """Raises `TimeoutError` in its body when the key ends."""
        async with asyncio.timeout(None) as limit:
            limits = self._open[key.id]
            limits.add(limit)
            try:
                yield limit
            finally:
                limits.discard(limit)
                if not limits:
                    del self._open[key.id]

    def _cut_ended(self) -> None:
        soon = asyncio.get_running_loop().time() + LAST_WORDS_SEC
        for id, limits in self._open.items():
            if id not in self._by_id or self.why_ended(self.get(id)):
                for limit in limits:
                    if limit.when() is None:
                        limit.reschedule(soon)

    async def _share_own(self) -> None:
        """Lets other gateways know the owner's key, and takes back the one that it replaces."""
        step, note = self._bus.step(), home_dir() / "run" / "own-key"
        earlier = note.read_text() if note.exists() else ""
        if earlier != self.own.id and earlier in self._by_id:
            self._forget([earlier], step)
        self._store(self._own, step)
        await self._bus.commit(step, patience=math.inf)
        if earlier != self.own.id:
            write_private(note, self.own.id.encode())
            await self.load()

    def _store(self, stored: _Stored, step: Step) -> None:
        step.write("HSET", self._table, stored.key.id, encode(stored))
        step.write("HSET", self._bus.key("hashes"), stored.hash, stored.key.id)

    def _forget(self, ids: list[str], step: Step) -> None:
        step.write("HDEL", self._table, *ids)
        step.write("HDEL", self._bus.key("hashes"), *(self._by_id[id].hash for id in ids))
        step.write("DEL", *(self._bus.key(kind, id) for id in ids for kind in ("use", "grant")))
        step.publish(KeysChanged(tuple(ids)))

    async def _keep_up(self) -> None:
        tidying = None
        while True:
            await asyncio.sleep(SWEEP_SEC)
            self.own.expires = time.time() + MAX_DAYS * 86400
            self._cut_ended()  # Needs no Redis, so it never waits for the tidying.
            if (not tidying or tidying.done()) and (self._unmarked() or self._long_ended()):
                tidying = self._bus.spawn(self._tidy())

    def _unmarked(self) -> list[Key]:
        """Keys that expired, and children that one gateway made just as another ended their parent."""
        now, keys = time.time(), self._by_id
        return [
            key
            for key in (stored.key for stored in keys.values())
            if not (key.revoked or key.owner)
            and (key.expires <= now or (key.parent and (key.parent not in keys or keys[key.parent].key.revoked)))
        ]

    def _long_ended(self) -> list[str]:
        ended = sorted((each.key.revoked, id) for id, each in self._by_id.items() if each.key.revoked)
        too_old = bisect.bisect(ended, (time.time() - ENDED_KEPT_SEC, ""))
        return [id for _, id in ended[: max(too_old, len(ended) - MAX_ENDED_KEYS)][:FORGOTTEN_AT_ONCE]]

    async def _tidy(self) -> None:
        with suppress(Failed, Conflict):
            await self.load()
            for key in sorted(self._unmarked(), key=lambda each: each.issued):  # A parent ends with its children.
                step = self._bus.step()
                # If the key changes from here on, another gateway has ended it.
                step.expect(await self._bus.read("HGET", self._table, key.id), "HGET", self._table, key.id)
                await self.load(*(each.id for each in self.family(key)))
                if ended := self.revoke(key.id, None, step, "expired" if key.expires <= time.time() else "revoked"):
                    await self._bus.commit(step)
                    await self.load(*(each.id for each in ended))
            if ids := self._long_ended():
                step = self._bus.step()
                self._forget(ids, step)
                await self._bus.commit(step)
