"""What happens on the board with time: leases run out, ended keys let go, and old things are cleared away."""

import asyncio
import logging
import time
from functools import partial

from msgspec.structs import replace

from bus_schema.base import OWNER
from bus_schema.board import BOARD
from bus_schema.calls import Resync
from bus_schema.keys import KeysChanged, KeysUsed, ListKeys
from bus_schema.streams import GATEWAY
from services.lib.bus.serving import is_paused
from services.lib.tools import Failed
from services.task_board.storage import tasks
from services.task_board.storage.board import Board
from services.task_board.storage.change import Change
from services.task_board.storage.presence import heard

log = logging.getLogger(__name__)

TICK_SEC = 0.5
GRACE_SEC = 10
"""After an outage or a pause, holders get this long to be heard again."""
CLEAR_EVERY_SEC = 60
NEARLY_FULL = 0.9
NEARLY_FULL_KEEP_DAYS = 1
BATCH = 200


class Maintenance:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._store = board.store
        self._cleared_at = 0.0
        self._keys_changed = asyncio.Event()
        self._reachable_since = time.monotonic()
        board.bus.on(KeysUsed, self._keys_used)
        board.bus.on(KeysChanged, lambda changed: self._recheck_keys() if changed.ended else None)
        board.bus.on(Resync, self._resync)

    async def run(self) -> None:
        self._recheck_keys()
        self._board.bus.supervise(self._follow_keys())
        while True:
            await asyncio.sleep(min(TICK_SEC, self._board.lease_sec / 4))
            await self.tick()

    async def tick(self) -> None:
        try:
            self._board.presence.refresh(self._board.lease_sec)
            await self._board.presence.save()
            await self._end_leases()
            if time.monotonic() - self._cleared_at > CLEAR_EVERY_SEC:
                await self.clear_old()
                self._cleared_at = time.monotonic()
        except Failed as error:
            log.info("maintenance is put off: %s", error)
            self._reachable_since = time.monotonic()  # A Redis that refuses our writes refuses the holders' calls.

    def _keys_used(self, used: KeysUsed) -> None:
        # Board calls renew by name, so that one agent does not keep alive the claims of another with the same key.
        for key, targets in used.targets.items():
            if set(targets) - {BOARD}:
                self._board.presence.mark(heard("key", key))

    def _resync(self, _: Resync) -> None:
        self._reachable_since = time.monotonic()
        self._recheck_keys()

    def _recheck_keys(self) -> None:
        self._keys_changed.set()
        self._board.may_claim.clear()

    async def _follow_keys(self) -> None:
        while await self._keys_changed.wait():
            self._keys_changed.clear()
            try:
                await self._release_ended_keys()
            except Failed as error:
                log.info("ended keys are put off: %s", error)
                self._keys_changed.set()
                await asyncio.sleep(TICK_SEC)
            if not self._keys_changed.is_set():
                self._board.may_claim.set()

    async def _release_ended_keys(self) -> None:
        """Every key with a name is looked up, since some may have ended while this worker heard no events."""
        board = self._board
        if not (named := await board.names.keys()):
            return
        keys = {key.id: key for key in (await board.bus.call(GATEWAY, ListKeys(include_revoked=True), OWNER)).keys}
        for id in named - {key.id for key in keys.values() if not key.revoked}:
            revoked = id in keys and keys[id].revoked < keys[id].expires  # What an expired key asked for still stands.
            while revoked and await self._store.read("EXISTS", f"sent:{id}"):
                await board.maintain(partial(self._withdraw, id))
            for task in await self._store.members(f"held:{id}", 0, -1):
                await board.maintain(partial(self._take_back, task, id))
            await board.maintain(partial(board.names.release, key=id))

    async def _withdraw(self, key: str, change: Change) -> None:
        """Takes the newest tasks first, so that none of them is blocked by an earlier one's end."""
        ids = await self._store.members(f"sent:{key}", 0, BATCH - 1, "REV")
        found, awaited = await asyncio.gather(
            self._store.tasks(ids), asyncio.gather(*(self._store.read("EXISTS", f"awaiting:{id}") for id in ids))
        )
        # A change does not see its own writes, so a task that moves others goes alone.
        batch = found[: awaited.index(1) if 1 in awaited else None] or found[:1]
        await asyncio.gather(*(tasks.withdraw(change, task, "Its delegator's key was revoked.") for task in batch))
        change.step.record("board", outcome="withdrawn", detail=f"the tasks of {key}", data={"tasks": len(batch)})

    async def _take_back(self, id: str, key: str, change: Change) -> None:
        task = await self._store.task(id)
        if (task.status, task.holder_key) == ("running", key):
            await tasks.lapse(change, task, "its key ended")

    async def _end_leases(self) -> None:
        board = self._board
        due, paused = await asyncio.gather(
            self._store.members("leases", 0, time.time(), "BYSCORE", "LIMIT", 0, BATCH), is_paused(board.bus)
        )
        if paused or not board.settings.now.board.enabled:
            self._reachable_since = time.monotonic()
        elif time.monotonic() - self._reachable_since >= min(GRACE_SEC, board.lease_sec):
            for id in due:
                await board.maintain(partial(self._end_lease, id))

    async def _end_lease(self, id: str, change: Change) -> None:
        task = await self._store.task(id)
        if task.status != "running":
            return
        end = await self._board.presence.lease_end(task)
        if end > change.now:
            change.put(task, replace(task, lease_ends=end), quietly=True)
        else:
            await tasks.lapse(change, task, f"it was silent for {task.lease_sec:g} s")

    async def clear_old(self) -> None:
        """Removes finished tasks and messages past their time. Unfinished tasks are never removed."""
        while await self._board.maintain(self._clear_batch):
            pass

    async def _clear_batch(self, change: Change) -> bool:
        """Says whether more may be left."""
        store = self._store
        nearly_full = change.head.size > self._board.capacity * NEARLY_FULL
        keep_days = NEARLY_FULL_KEEP_DAYS if nearly_full else self._board.settings.now.board.keep_finished_days
        limit = change.now - 86400 * keep_days
        old = await store.tasks(await store.members("finished", 0, limit, "BYSCORE", "LIMIT", 0, BATCH))
        stale = [mail for mail in await store.mail(await store.members("mail-log", 0, BATCH - 1)) if mail.time < limit]
        for task in old:
            change.remove(task)
        for mail in stale:
            change.remove_mail(mail)
        if old or stale:
            change.step.record("board", outcome="cleared", data={"tasks": len(old), "messages": len(stale)})
        return BATCH in (len(old), len(stale))
