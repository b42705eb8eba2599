"""Grants and their tokens. Redis holds only hashes, and each gateway remembers the access tokens that it has seen."""

import math
import secrets
import time
from collections import defaultdict
from contextlib import suppress

import msgspec

from bus_schema.codec import encode
from bus_schema.keys import CreateKey, Key
from services.gateway.access.key_rules import MAX_DAYS
from services.gateway.calls.context import Gateway
from services.lib.bus import Conflict, Step
from services.lib.net.rate_limit import TokenBucket
from services.lib.secrets.tokens import hash_secret
from services.lib.tools import Failed, NotStarted, Refused

# Both begin as keys do, so that whatever redacts a key redacts a token. The key's id follows.
ACCESS_PREFIX = "hwk_a-"
REFRESH_PREFIX = "hwk_r-"
ACCESS_SEC = 3600
REUSE_SEC = 7 * 86400
"""A refresh token stays good this long after its first use: a client's processes often share one, and retry."""
MAX_ACCESS_TOKENS = 64
MAX_REFRESH_TOKENS = 256
REFRESHES_PER_MINUTE = 60
REMEMBERED = 20_000
VERSION = 1


class TokenLapsed(Refused):
    """This is routine, and no failed login: the client refreshes the token."""


class Grant(msgspec.Struct):
    client: str  # the hash of the client's id
    base_url: str  # the one address at which its tokens are good
    access: dict[str, float] = {}  # by hash: when it expires
    refresh: dict[str, float] = {}  # by hash: when it expires, which is never until it is first used
    version: int = VERSION


def rotate(grant: Grant, id: str, used: str, now: float) -> tuple[str, str]:
    """Adds an access token and a refresh token to `grant`, and returns them. `used` is the hash that paid for them."""
    access, refresh = (f"{prefix}{id}-{secrets.token_hex(20)}" for prefix in (ACCESS_PREFIX, REFRESH_PREFIX))
    if used:
        grant.refresh[used] = min(grant.refresh[used], now + REUSE_SEC)
    grant.access = _latest(grant.access, now, MAX_ACCESS_TOKENS - 1) | {hash_secret(access): now + ACCESS_SEC}
    kept = _latest(grant.refresh, now, MAX_REFRESH_TOKENS - 2) | ({used: grant.refresh[used]} if used else {})
    grant.refresh = kept | {hash_secret(refresh): math.inf}
    return access, refresh


def _latest(expiries: dict[str, float], now: float, most: int) -> dict[str, float]:
    return dict(sorted((each for each in expiries.items() if each[1] > now), key=lambda each: each[1])[-most:])


def key_id(token: str) -> str:
    return token[len(ACCESS_PREFIX) :].partition("-")[0][:32]


class Grants:
    def __init__(self, gateway: Gateway) -> None:
        self._bus = gateway.bus
        self._keys = gateway.keys
        self._seen: dict[str, tuple[str, str, float]] = {}
        self._refreshes = defaultdict[str, TokenBucket](lambda: TokenBucket.per_minute(REFRESHES_PER_MINUTE))

    async def find(self, token: str) -> tuple[Grant, bytes] | None:
        """Returns the grant that has this live token, and that grant as stored."""
        stored = await self._bus.read("GET", self._bus.key("grant", key_id(token)))
        if not stored:
            return None
        grant = msgspec.msgpack.decode(stored, type=Grant)
        if grant.version > VERSION:
            raise Failed("This login was stored by a newer Hawser. Run one version everywhere.")
        expiries = grant.access if token.startswith(ACCESS_PREFIX) else grant.refresh
        return (grant, stored) if expiries.get(hash_secret(token), 0) > time.time() else None

    async def key_of(self, access_token: str, base_url: str) -> Key:
        hash = hash_secret(access_token)
        if hash not in self._seen and (found := await self.find(access_token)):
            if len(self._seen) >= REMEMBERED:
                self._seen.clear()
            self._seen[hash] = key_id(access_token), found[0].base_url, found[0].access[hash]
        id, bound_to, expires = self._seen.get(hash, ("", "", 0))
        if not id and key_id(access_token) not in self._keys:
            raise Refused("This access token is not known here. Log in again.")
        if expires <= time.time():
            raise TokenLapsed("This access token has expired. Refresh it, or log in again.")
        if bound_to != base_url:
            raise Refused("This access token was issued for another address of the bridge. Log in again at this one.")
        return await self._keys.by_id(id)

    def begin(self, parent: Key, client_id: str, base_url: str, step: Step) -> tuple[Key, str, str]:
        """Adds to `step` a child with all that `parent` may call. Returns it, an access token and a refresh token."""
        asked = CreateKey(parent.label, parent.grants, ttl_days=MAX_DAYS, parent=parent.id)
        key = self._keys.create(asked, parent.caller, step).key
        grant = Grant(hash_secret(client_id), base_url)
        tokens = rotate(grant, key.id, "", time.time())
        self._store(key, grant, step)
        return key, *tokens

    async def refresh(self, token: str) -> tuple[Key, str, str]:
        if await self.find(token) and not self._refreshes[key_id(token)].take():
            raise NotStarted("This login refreshes too often. Use the access token that you have.")
        while found := await self.find(token):
            grant, stored = found
            key = await self._keys.by_id(key_id(token))
            step = self._bus.step()
            outcome = "refreshed" if grant.refresh[hash_secret(token)] == math.inf else "reused"
            tokens = rotate(grant, key.id, hash_secret(token), time.time())
            step.expect(stored, "GET", self._bus.key("grant", key.id))
            self._store(key, grant, step)
            step.record("oauth", key.caller, outcome=outcome, detail=f"{key.id} ({key.label}) got new tokens")
            with suppress(Conflict):
                await self._bus.commit(step)
                return key, *tokens
        raise Refused("This refresh token is no longer good. Log in again.")

    async def end(self, id: str) -> None:
        with suppress(Refused):  # It has ended already.
            key = await self._keys.by_id(id)
            step = self._bus.step()
            self._keys.revoke(id, key.caller, step)
            await self._bus.commit(step)
            await self._keys.load(id)

    def _store(self, key: Key, grant: Grant, step: Step) -> None:
        step.write("SET", self._bus.key("grant", key.id), encode(grant), "EXAT", math.ceil(key.expires))
