"""How much each key is used: limits on the spot, and counts that are stored once a second."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from bus_schema.keys import KeysUsed, KeyUse
from services.lib.bus import Bus, Step
from services.lib.config.live import LiveSettings
from services.lib.net.rate_limit import TokenBucket
from services.lib.tools import Failed, NotStarted

FLUSH_SEC = 1
KEPT_SEC = 455 * 86400  # a key's longest life, and the time that an ended key is listed


class Origin(msgspec.Struct):
    """Where a request came from. It is recorded, but never trusted."""

    address: str = ""
    client: str = ""
    via: str = ""  # the bridge's public address, if the request came by that


class Usage:
    def __init__(self, bus: Bus, settings: LiveSettings) -> None:
        self._bus = bus
        self._settings = settings
        self._unsaved: defaultdict[str, KeyUse] = defaultdict(KeyUse)
        self._in_flight: defaultdict[str, list[str]] = defaultdict(list)
        self._called: defaultdict[str, set[str]] = defaultdict(set)
        self._buckets: dict[str, TokenBucket] = {}
        bus.supervise(self._flush_forever())

    def count(self, key: str, origin: Origin, size: int = 0, uses: int = 1) -> None:
        use = self._unsaved[key]
        use.uses += uses
        use.bytes += size
        use.last = time.time()
        use.address = origin.address or use.address
        use.client = origin.client or use.client
        use.via = origin.via or use.via

    def note_address(self, key: str, url: str, step: Step) -> None:
        """Adds to `step` that a new key was handed out with this public address."""
        step.write("HSET", self._bus.key("use", key), "via", url)
        step.write("EXPIRE", self._bus.key("use", key), KEPT_SEC)

    def over_rate(self, key: str) -> bool:
        """Counts one request, and says whether it is one too many."""
        per_sec = self._settings.now.gateway.calls_per_sec
        if key not in self._buckets or self._buckets[key].burst != per_sec:
            self._buckets[key] = TokenBucket(per_sec, burst=per_sec)
        return not self._buckets[key].take()

    @contextmanager
    def slot(self, key: str, target: str = "") -> Iterator[None]:
        most = self._settings.now.gateway.concurrent_calls
        targets = self._in_flight[key]
        if len(targets) >= most:
            raise NotStarted(f"This key has {most} calls in flight, its limit. Wait for one to end, then call again.")
        targets.append(target)
        self._called[key].add(target)
        try:
            yield
        finally:
            targets.remove(target)
            if not targets:
                del self._in_flight[key]

    async def of(self, key: str) -> KeyUse:
        if self._unsaved:
            await self._flush()
        fields = iter(await self._bus.read("HGETALL", self._bus.key("use", key)))
        stored = {name.decode(): value.decode() for name, value in zip(fields, fields, strict=True)}
        return msgspec.convert(stored, KeyUse, strict=False)

    async def _flush_forever(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_SEC)
            self._buckets = {key: bucket for key, bucket in self._buckets.items() if bucket.left < bucket.burst}
            with suppress(Failed):
                await self._flush()

    async def _flush(self) -> None:
        called, self._called = self._called, defaultdict(set)
        unsaved, self._unsaved = self._unsaved, defaultdict(KeyUse)
        for key, targets in self._in_flight.items():
            called[key].update(targets)
        if not unsaved and not called:
            return
        step = self._bus.step()
        for key, use in unsaved.items():
            name = self._bus.key("use", key)
            step.write("HINCRBY", name, "uses", use.uses)
            step.write("HINCRBY", name, "bytes", use.bytes)
            seen = (("address", use.address), ("client", use.client), ("via", use.via))
            step.write("HSET", name, "last", use.last, *(*pair for pair in seen if pair[1]))
            step.write("EXPIRE", name, KEPT_SEC)
        targets_by_key = {key: tuple(sorted(targets - {""})) for key, targets in called.items()}
        step.publish(KeysUsed(tuple(unsaved.keys() | called.keys()), targets_by_key))
        await self._bus.commit(step)
