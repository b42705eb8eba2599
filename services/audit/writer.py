"""Carries records from the stream to the files. The files hold the position, so each record is written once."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from bus_schema.audit import AUDIT
from services.audit.chain import signing_key
from services.audit.counts import Counts
from services.audit.files import audit_dir
from services.audit.log import Log
from services.lib.bus import Bus, audit_feed
from services.lib.bus.audit_feed import BATCH, Entry, Feed
from services.lib.config.live import LiveSettings
from services.lib.tools import Failed

log = logging.getLogger(__name__)

BATCH_DELAY_SEC = 0.2
"""Each batch costs a sync, which holds up those of Redis on the same disk."""
ACKNOWLEDGE_SEC = 1
RETRY_SEC = 0.5
DRAIN_SEC = 3
PRUNE_SEC = 3600
CLOCK_JUMP_SEC = 600
TAIL_SHARE = 1 / 16
"""Records that are on disk already may fill this share of Redis's memory."""


@dataclass
class Writer:
    _bus: Bus
    _settings: LiveSettings
    _counts: Counts
    _acknowledged: bytes = b""
    _acknowledged_at: float = 0
    _loss_recorded_at_seq: int = 0
    _pruned_keep_days: int | None = None
    _pruned_at: float = field(default_factory=time.monotonic)
    _pruned_at_wall: float = field(default_factory=time.time)

    async def run(self) -> None:
        """Any fault leads back to the files and Redis, which know how far the work had come."""
        reported = ""
        while True:
            try:
                await self._write()
            except (OSError, Failed) as error:
                if str(error) != reported:
                    log.warning("audit records wait in Redis, since they can't be written yet: %s", error)
                reported = str(error)
                await asyncio.sleep(RETRY_SEC)

    async def _write(self) -> None:
        bus = self._bus
        acknowledged, witness = await audit_feed.acknowledged(bus)
        files = await _uninterrupted(lambda: Log(audit_dir(), signing_key(), witness))
        for outcome, detail in files.findings:
            await bus.record(AUDIT, outcome=outcome, detail=detail)
        # A stream without the files' last entry is another one, such as after Redis's data was lost.
        known = [entry for entry in (files.head.entry, acknowledged) if await audit_feed.holds(bus, entry)]
        written = known[0] if known else audit_feed.START
        if not known and files.head.seq > self._loss_recorded_at_seq:
            detail = "Redis no longer has the last entry on disk, so records may be missing here."
            await bus.record(AUDIT, outcome="stream_lost", detail=detail)
            self._loss_recorded_at_seq = files.head.seq
        async with Feed(bus, written) as feed:
            try:
                while (entries := await feed.read()) is not None:
                    await self._append(files, entries)
                    await self._acknowledge_if_due(files, feed.after)
                    await self._prune_if_due(files)
                    if 0 < len(entries) < BATCH:
                        await asyncio.sleep(BATCH_DELAY_SEC)
            except asyncio.CancelledError:
                with suppress(OSError, Failed):
                    await asyncio.wait_for(self._drain(files, feed.after), DRAIN_SEC)
                raise

    async def _append(self, files: Log, entries: list[Entry]) -> None:
        if entries:
            await _uninterrupted(lambda: files.append(entries))
            self._counts.add(record for _, record in entries)

    async def _drain(self, files: Log, after: str) -> None:
        if after != audit_feed.START and files.head.entry != after:
            return  # The last batch did not reach the disk, and the next start finds out why.
        while entries := await audit_feed.entries_after(self._bus, after):
            await self._append(files, entries)
            after = entries[-1][0]
        await self._acknowledge(files, after)

    async def _acknowledge(self, files: Log, written: str) -> None:
        now = self._settings.now
        room = int((now.redis_max_mb << 20) * TAIL_SHARE)
        await audit_feed.acknowledge(self._bus, written, files.signed_head, now.audit.stream_tail, room)

    async def _acknowledge_if_due(self, files: Log, written: str) -> None:
        now = time.monotonic()
        if files.signed_head != self._acknowledged and now - self._acknowledged_at >= ACKNOWLEDGE_SEC:
            self._acknowledged_at = now
            with suppress(Failed):  # A Redis that refuses writes can still be read.
                await self._acknowledge(files, written)
                self._acknowledged = files.signed_head

    async def _prune_if_due(self, files: Log) -> None:
        keep_days = self._settings.now.audit.keep_days
        elapsed = time.monotonic() - self._pruned_at
        if keep_days == self._pruned_keep_days and elapsed <= PRUNE_SEC:
            return
        clock_jump = time.time() - self._pruned_at_wall - elapsed
        self._pruned_keep_days = keep_days
        self._pruned_at, self._pruned_at_wall = time.monotonic(), time.time()
        # A clock that just jumped ahead must hold for an hour before it costs any file.
        if not keep_days or clock_jump >= CLOCK_JUMP_SEC:
            return
        if old := await _uninterrupted(lambda: files.expired(keep_days, time.time())):
            detail = f"{old[0].path.name} to {old[-1].path.name}, under audit.keep_days: {keep_days}"
            await self._bus.record(AUDIT, outcome="removed", detail=detail)
            await _uninterrupted(lambda: files.remove(old))


async def _uninterrupted[T](work: Callable[[], T]) -> T:
    """Runs in a thread. A cancellation waits for it, so that two never write at once."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(running)
    finally:
        if not running.done():
            await asyncio.wait([running])
