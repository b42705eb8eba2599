"""The side that gets the file: from another machine, or pushed through the gateway."""

import asyncio
import os
import time
from collections import deque
from functools import partial

from bus_schema.calls import Progress
from bus_schema.files import Changed
from bus_schema.transfer import MAX_PIECE, Pushed, PushPiece, ReceiveFile
from services.lib.tools import Args, Call, Invalid, tool
from services.machine.fs.access import locate
from services.machine.fs.errors import size_text
from services.machine.tools.context import Machine
from services.machine.tools.files.transfer import check_landing, land_file
from services.machine.tools.transfer.file_names import UPLOADS, safe_name, upload_paths
from services.machine.tools.transfer.partial_files import Draft, Drafts, to_the_end
from services.machine.tools.transfer.pulls import Pulls

AT_ONCE = 4
PIECES_IN_FLIGHT = 4
MIN_PIECE = 16 << 10
QUEUE_SEC = 0.1
"""How long a transfer may make the link's other calls wait."""


def next_length(length: int, took: float, quickest: float) -> int:
    """Pieces grow until they queue on the line, and then shrink."""
    return min(length * 2, MAX_PIECE) if took < quickest + QUEUE_SEC else max(length // 2, MIN_PIECE)


class Receiver:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._pulls, self.drafts = machine, machine.shared(Pulls), Drafts(machine)
        self._turns, self._naming = asyncio.Semaphore(AT_ONCE), asyncio.Lock()

    async def receive(self, order: ReceiveFile, call: Call) -> Changed:
        file = order.file
        note = f"({size_text(file.size)} from {order.source}, sha256 {file.sha256[:64]})"
        await check_landing(self._machine, call, self._destination(call, order.path, file.name), note)
        async with self._turns, self.drafts.of(call.caller.key, file.size, file.sha256) as draft:
            await self._pull(order, call, draft)
            return await self._land(call, draft, order.path, file.name, note)

    async def _pull(self, order: ReceiveFile, call: Call, draft: Draft) -> None:
        size, asked, told = order.file.size, draft.offset, time.monotonic()
        length, quickest = 4 * MIN_PIECE, float("inf")
        coming: deque[asyncio.Task[memoryview]] = deque()

        async def fetch(offset: int, wanted: int) -> memoryview:
            nonlocal length, quickest
            began = time.monotonic()
            data = await self._pulls.piece(call.id, offset, wanted)
            quickest = min(quickest, took := time.monotonic() - began)
            length = next_length(wanted, took, quickest)
            return data

        try:
            while coming or asked < size:
                while asked < size and len(coming) < PIECES_IN_FLIGHT:
                    coming.append(asyncio.create_task(fetch(asked, wanted := min(length, size - asked))))
                    asked += wanted
                await to_the_end(partial(draft.append, await coming.popleft()))
                if order.wants_progress and time.monotonic() - told > 1:
                    told = time.monotonic()
                    call.notify(Progress(draft.offset, size))
        finally:
            for task in coming:
                task.cancel()
            await asyncio.gather(*coming, return_exceptions=True)

    async def take_piece(self, request: PushPiece, call: Call) -> Pushed:
        push = request.push
        locate(self._machine.path_rules(call.caller), next(upload_paths(push.name)), write=True)
        async with self.drafts.of(call.caller.key, push.size, push.sha256) as draft:
            if request.offset + len(request.data) > push.size:
                raise Invalid(f"More was sent than the {push.size} bytes that the file was said to have.")
            if request.offset == draft.offset:
                await to_the_end(partial(draft.append, request.data))
            return Pushed(draft.offset)

    async def land_push(self, call: Call, name: str, size: int, sha256: str) -> Changed:
        async with self.drafts.of(call.caller.key, size, sha256) as draft:
            return await self._land(call, draft, "", name, f"({size_text(size)}, pushed, sha256 {sha256})")

    async def _land(self, call: Call, draft: Draft, path: str, name: str, note: str) -> Changed:
        await to_the_end(draft.verify)
        async with self._naming:
            typed = self._destination(call, path, name)
            return await land_file(self._machine, call, draft.path, typed, note, overwrite=bool(path))

    def _destination(self, call: Call, path: str, name: str) -> str:
        path_rules = self._machine.path_rules(call.caller)
        if path:
            is_folder = path.endswith(("/", os.sep)) or os.path.isdir(locate(path_rules, path, write=True))
            return os.path.join(path, safe_name(name)) if is_folder else path
        folder = os.path.join(path_rules.roots[0] if path_rules.roots else "", UPLOADS)
        return next(each for each in upload_paths(name) if not os.path.lexists(folder + each.removeprefix(UPLOADS)))


class PushFile(Args):
    name: str
    size: int
    sha256: str
    request_id: str | None = None


@tool("write", listed=False)
async def push_file(args: PushFile, call: Call, receiver: Receiver) -> Changed:
    """The last step of `hawser push`: puts a file that was sent to /api/upload in uploads/."""
    return await receiver.land_push(call, args.name, args.size, args.sha256)
