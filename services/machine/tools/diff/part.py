"""Serves the owner's diffs, and keeps the latest while their pages are read."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from bus_schema.base import OWNER
from bus_schema.diff import DiffFiles, DiffPage, ListDiff, ReadDiff, Selection
from services.lib.tools import Call, Failed, Refused
from services.machine.fs.errors import explained
from services.machine.tools.context import Machine
from services.machine.undo.diff.contents import StoreReader
from services.machine.undo.diff.review import Review
from services.machine.undo.history import uninterrupted

MAX_OPEN = 4
KEPT_SEC = 300


@dataclass
class _Open:
    review: Review
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    expiry: asyncio.TimerHandle | None = None


class Reviews:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._open: dict[str, _Open] = {}

    async def list_files(self, request: ListDiff, call: Call) -> DiffFiles:
        return await self._serve(request, call, lambda review: review.list_files(request))

    async def read(self, request: ReadDiff, call: Call) -> DiffPage:
        return await self._serve(request, call, lambda review: review.read(request))

    async def _serve[T](self, request: ListDiff | ReadDiff, call: Call, work: Callable[[Review], T]) -> T:
        if not call.caller.is_owner:
            raise Refused("Only the owner sees diffs, since they may hold secrets.")
        with explained("The diff"):
            opened = self._open.get(request.version) or _Open(await self._compare(request.selection))
            version = opened.review.version
            if request.version not in ("", version):
                raise Failed("More has changed since this diff was begun. Ask for it again.")
            try:
                async with opened.lock:
                    self._keep(version, opened)
                    return await uninterrupted(asyncio.ensure_future(asyncio.to_thread(work, opened.review)))
            finally:
                if self._open.get(version) is not opened and not opened.lock.locked():
                    opened.review.close()

    async def _compare(self, selection: Selection) -> Review:
        machine = self._machine
        history = machine.history
        loop = asyncio.get_running_loop()
        store = await history.run(lambda: history.store)
        reader = StoreReader(store, lambda work: asyncio.run_coroutine_threadsafe(history.run(work), loop).result())
        path_rules = machine.path_rules(OWNER)
        return await asyncio.to_thread(Review, selection, reader, path_rules, machine.home, machine.joined)

    def _keep(self, version: str, opened: _Open) -> None:
        if self._open.get(version) is not opened:
            self._forget(version)
        if opened.expiry:
            opened.expiry.cancel()
        opened.expiry = asyncio.get_running_loop().call_later(KEPT_SEC, self._forget, version)
        self._open.pop(version, None)
        self._open[version] = opened
        for oldest in list(self._open)[:-MAX_OPEN]:
            self._forget(oldest)

    def _forget(self, version: str) -> None:
        """One that is in use is closed when that request ends."""
        if opened := self._open.pop(version, None):
            if opened.expiry:
                opened.expiry.cancel()
            if not opened.lock.locked():
                opened.review.close()

    def close(self) -> None:
        for version in list(self._open):
            self._forget(version)


async def install(machine: Machine) -> None:
    reviews = Reviews(machine)
    machine.cleanup.callback(reviews.close)
    machine.toolbox.on(ListDiff, reviews.list_files)
    machine.toolbox.on(ReadDiff, reviews.read)
