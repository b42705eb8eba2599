"""Names on the board. A name belongs to the key that first used it, while that key lives."""

from contextlib import suppress

from bus_schema.base import OWNER, Caller
from bus_schema.calls import Resync
from services.lib.bus import Conflict
from services.lib.tools import Refused
from services.lib.tools.coerce_arguments import suggest
from services.task_board.model.inputs import EVERYONE_WORDS, MAX_NAME, agent_name, name_from_label
from services.task_board.model.rules import THE_BOARD, Actor
from services.task_board.storage.change import Change
from services.task_board.storage.store import Store

MAX_NAMES_PER_KEY = 1000
RESERVED = (*EVERYONE_WORDS, THE_BOARD.name, OWNER.label, "you")


def key_of(caller: Caller) -> str:
    return OWNER.key if caller.for_owner else caller.key


class Names:
    def __init__(self, store: Store) -> None:
        self._store = store
        # A key that can still call has lost no name, so what is remembered here stays true.
        self._known: dict[tuple[str, str], Actor] = {}
        store.bus.on(Resync, lambda _: self._known.clear())

    async def actor(self, caller: Caller, asked: str = "") -> Actor:
        key = key_of(caller)
        name = agent_name(asked) if asked.strip() else ""
        if (caller.key, name) not in self._known:
            self._known[caller.key, name] = Actor(await self._choose(key, name, caller.label), key, caller.key)
        return self._known[caller.key, name]

    async def hint(self, name: str) -> str:
        """Returns a sentence about a name that nobody has used, with its leading space."""
        if not name or name == OWNER.label or await self._store.read("HEXISTS", "names", name):
            return ""
        known = await self._store.strings("HKEYS", "names")
        return f" Nobody is named {name} yet, so it waits for them.{suggest(name, {*known, OWNER.label})}"

    async def keys(self) -> set[str]:
        return set(await self._store.strings("HVALS", "names")) - {OWNER.key}

    async def release(self, change: Change, key: str) -> None:
        """Frees a key's names. Unread messages wait for a name's next owner; those already read don't."""
        for name in await self._store.strings("SMEMBERS", f"names:{key}"):
            change.write("HDEL", "names", name)
            change.write("ZREMRANGEBYSCORE", f"inbox:{name}", 0, await self._store.read("HGET", "read", name) or 0)
        change.write("DEL", f"names:{key}")

    async def _choose(self, key: str, name: str, label: str) -> str:
        if key == OWNER.key and name in ("", OWNER.label):
            return OWNER.label
        if name:
            if not await self._register(key, name):
                raise Refused(f"The name {name} is reserved or belongs to another key. Pass another as `agent`.")
            return name
        plain = name_from_label(label)
        # Labels need not be unique. A key keeps its longer name even when the plain one comes free.
        longer = f"{plain[: MAX_NAME - 7]}-{key[-6:]}"
        if not await self._store.read("SISMEMBER", f"names:{key}", longer) and await self._register(key, plain):
            return plain
        return await self._choose(key, longer, label)

    async def _register(self, key: str, name: str) -> bool:
        store = self._store
        while name not in RESERVED:
            if owner := await store.read("HGET", "names", name):
                return bool(owner.decode() == key)
            if await store.read("SCARD", f"names:{key}") >= MAX_NAMES_PER_KEY:
                raise Refused(f"This key has {MAX_NAMES_PER_KEY} names on the board, its limit. Use one of them.")
            step = store.bus.step()
            step.expect(None, "HGET", store.key("names"), name)
            step.write("HSET", store.key("names"), name, key)
            step.write("SADD", store.key("names", key), name)
            with suppress(Conflict):
                return await store.bus.commit(step)
        return False
