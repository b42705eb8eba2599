"""The key store: Redis holds it, and each gateway follows it with a copy."""

import asyncio
import bisect
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec

from bus_schema.base import AGENT_GRANTS, OWNER, Caller
from bus_schema.calls import Resync
from bus_schema.codec import encode
from bus_schema.keys import CreateKey, Key, KeyCreated, KeysChanged
from services.gateway.access.key_rules import MAX_DAYS, plan_key
from services.lib.bus import Bus, Conflict, Step
from services.lib.bus.bus import decode_stored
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
LAST_REPLY_SEC = 0.4  # for a stopped call's reply, before its connection is cut


class UnknownKey(Refused):
    """The key is a guess, as against one that has ended."""


class _Stored(msgspec.Struct):
    key: Key
    hash: str


class Keys:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._table = bus.key("keys")
        self._hashes = bus.key("hashes")
        self._by_id: dict[str, _Stored] = {}
        self._by_hash: dict[str, str] = {}
        self._open: defaultdict[str, set[asyncio.Timeout]] = defaultdict(set)
        self._ending: dict[str, float] = {}
        """This gateway revoked these keys at these times, though its copy may not show that yet."""
        own_hash = hash_secret(home_secret("agent"))
        now = time.time()
        grants = (*AGENT_GRANTS, "audit")
        self.own = Key(f"k_{own_hash[:10]}", OWNER.label, grants, now, now + MAX_DAYS * 86400, owner=True)
        """The owner's commands use this key to act as an agent. It lives in the home."""
        self._own = _Stored(self.own, own_hash)

    async def open(self) -> None:
        bus = self._bus
        # A reload is supervised, since a copy that missed one would go on accepting a revoked key.
        bus.on(KeysChanged, lambda changed: bus.supervise(self.load(*changed.ids)))
        bus.on(Resync, lambda _: bus.supervise(self.load()))
        await self.load()
        with suppress(Failed, OSError):  # A full disk must not keep the gateway from starting.
            await self._share_own()
        bus.supervise(self._sweep_forever())

    async def load(self, *ids: str) -> None:
        """Reads these keys again, or all."""
        command = ("HMGET", self._table, *ids) if ids else ("HVALS", self._table)
        stored = decode_stored(_Stored, filter(None, await self._bus.read(*command, patience=math.inf)))
        if not ids:
            self._by_id.clear()
            self._by_hash.clear()
        for id in ids:
            if id in self._by_id:
                del self._by_hash[self._by_id.pop(id).hash]
        for each in (*stored, self._own):
            self._by_id[each.key.id] = each
            self._by_hash[each.hash] = each.key.id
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

    def why_ended(self, id: str) -> str:
        """Returns nothing while the key is good."""
        while id in self._by_id:
            each = self._by_id[id].key
            revoked = each.revoked or self._ending.get(id)
            if each.expires <= (revoked or time.time()):
                return f"expired on {moment(each.expires)}"
            if revoked:
                return f"was revoked on {moment(revoked)}"
            if not each.parent:
                return ""
            id = each.parent
        return "no longer exists"

    async def by_hash(self, hash: str) -> Key:
        """Returns the live key with this hash. Raises `Refused`, with what to do."""
        if hash not in self._by_hash and await self._bus.read("HEXISTS", self._hashes, hash):
            await self.load()  # It was made a moment ago, through another gateway.
        if hash not in self._by_hash:
            raise UnknownKey("This key is not known here. Ask the bridge's owner for one (`hawser connect`).")
        return await self.by_id(self._by_hash[hash])

    async def by_id(self, id: str) -> Key:
        """Returns the live key with this id, which Redis is known to have had."""
        if id not in self._by_id:
            await self.load()
        if why := self.why_ended(id):
            raise Refused(f"This key {why}. Ask the bridge's owner for a new one (`hawser connect`).")
        return self._by_id[id].key

    def create(self, asked: CreateKey, by: Caller, step: Step) -> KeyCreated:
        """Adds a new key to `step`."""
        parent = self.get(asked.parent) if asked.parent else None
        if sum(not each.key.revoked for each in self._by_id.values()) > MAX_LIVE_KEYS:
            raise Refused(f"There are {MAX_LIVE_KEYS} keys already. Revoke some first.")
        if parent:
            if why := self.why_ended(parent.id):
                raise Refused(f"The parent key {why}.")
            eldest = parent
            while eldest.parent:
                eldest = self.get(eldest.parent)
            if sum(not key.revoked for key in self.family(eldest)) > MAX_DESCENDANTS:
                raise Refused(f"Key {eldest.id} has {MAX_DESCENDANTS} descendants already. Revoke some first.")
        key = plan_key(asked, parent, time.time())
        secret = new_secret()
        self._store(_Stored(key, hash_secret(secret)), step)
        step.publish(KeysChanged((key.id,)))
        step.record("key", by, outcome="created", detail=f"{key.id} ({key.label})", data=msgspec.to_builtins(key))
        return KeyCreated(key, secret)

    def family(self, key: Key) -> list[Key]:
        """Returns the key and all its descendants."""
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
        family = self.family(self.get(id))
        ended = [msgspec.structs.replace(key, revoked=time.time()) for key in family if not key.revoked]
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
        soon = asyncio.get_running_loop().time() + LAST_REPLY_SEC
        for id, limits in self._open.items():
            if self.why_ended(id):
                for limit in limits:
                    if limit.when() is None:
                        limit.reschedule(soon)

    async def _share_own(self) -> None:
        """Lets other gateways know the owner's key, and takes back the one that it replaces."""
        step = self._bus.step()
        note = home_dir() / "run" / "own-key"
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
        step.write("HSET", self._hashes, stored.hash, stored.key.id)

    def _forget(self, ids: list[str], step: Step) -> None:
        step.write("HDEL", self._table, *ids)
        step.write("HDEL", self._hashes, *(self._by_id[id].hash for id in ids))
        step.write("DEL", *(self._bus.key(kind, id) for id in ids for kind in ("use", "grant")))
        step.publish(KeysChanged(tuple(ids)))

    async def _sweep_forever(self) -> None:
        cleaning = None
        while True:
            await asyncio.sleep(SWEEP_SEC)
            self.own.expires = time.time() + MAX_DAYS * 86400
            self._cut_ended()  # This needs no Redis, so it must not wait for the clean-up.
            if (not cleaning or cleaning.done()) and (self._unmarked() or self._long_ended()):
                cleaning = self._bus.spawn(self._clean_up())  # If it fails, the next sweep tries again.

    def _unmarked(self) -> list[Key]:
        """Finds keys that expired, and children that one gateway made just as another ended their parent."""
        now = time.time()
        live = {id: each.key for id, each in self._by_id.items() if not each.key.revoked}
        keys = (key for key in live.values() if not key.owner)
        return [key for key in keys if key.expires <= now or (key.parent and key.parent not in live)]

    def _long_ended(self) -> list[str]:
        ended = sorted((each.key.revoked, id) for id, each in self._by_id.items() if each.key.revoked)
        too_old = bisect.bisect(ended, (time.time() - ENDED_KEPT_SEC, ""))
        return [id for _, id in ended[: max(too_old, len(ended) - MAX_ENDED_KEYS)][:FORGOTTEN_AT_ONCE]]

    async def _clean_up(self) -> None:
        with suppress(Failed, Conflict):
            await self.load()
            for key in sorted(self._unmarked(), key=lambda each: each.issued):  # A parent ends with its children.
                step = self._bus.step()
                # If the key changes from here on, another gateway has ended it.
                step.expect(await self._bus.read("HGET", self._table, key.id), "HGET", self._table, key.id)
                await self.load(*(each.id for each in self.family(key)))
                ended = self.revoke(key.id, None, step, "expired" if key.expires <= time.time() else "revoked")
                if ended:
                    await self._bus.commit(step)
                    await self.load(*(each.id for each in ended))
            if ids := self._long_ended():
                step = self._bus.step()
                self._forget(ids, step)
                await self._bus.commit(step)
