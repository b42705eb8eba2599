"""Receives a file that is pulled from another machine, or pushed through the gateway."""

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
from services.machine.tools.transfer.file_names import UPLOADS, safe_name, upload_paths
from services.machine.tools.transfer.partial_files import PartialFile, PartialFiles, run_in_thread
from services.machine.tools.transfer.placing import check_destination, place_file
from services.machine.tools.transfer.pulls import Pulls

AT_ONCE = 4
PIECES_IN_FLIGHT = 4
MIN_PIECE = 16 << 10
QUEUE_SEC = 0.1
"""A transfer may make other calls on its connection wait this long."""


def next_length(length: int, took: float, quickest: float) -> int:
    """Pieces grow until they queue on the line, and then shrink."""
    return min(length * 2, MAX_PIECE) if took < quickest + QUEUE_SEC else max(length // 2, MIN_PIECE)


class Receiver:
    def __init__(self, machine: Machine) -> None:
        self.partial_files = PartialFiles(machine)
        self._machine = machine
        self._pulls = machine.shared(Pulls)
        self._slots = asyncio.Semaphore(AT_ONCE)
        self._naming = asyncio.Lock()

    async def receive(self, order: ReceiveFile, call: Call) -> Changed:
        file = order.file
        note = f"({size_text(file.size)} from {order.source}, sha256 {file.sha256[:64]})"
        await check_destination(self._machine, call, self._destination(call, order.path, file.name), note)
        async with self._slots, self.partial_files.of(call.caller.key, file.size, file.sha256) as part:
            await self._pull(order, call, part)
            return await self.place(call, part, order.path, file.name, note)

    async def _pull(self, order: ReceiveFile, call: Call, part: PartialFile) -> None:
        size = order.file.size
        asked = part.offset
        reported = time.monotonic()
        length = 4 * MIN_PIECE
        quickest = float("inf")
        coming: deque[asyncio.Task[memoryview]] = deque()

        async def fetch(offset: int, wanted: int) -> memoryview:
            nonlocal length, quickest
            began = time.monotonic()
            data = await self._pulls.piece(call.id, offset, wanted)
            took = time.monotonic() - began
            quickest = min(quickest, took)
            length = next_length(wanted, took, quickest)
            return data

        try:
            while coming or asked < size:
                while asked < size and len(coming) < PIECES_IN_FLIGHT:
                    wanted = min(length, size - asked)
                    coming.append(asyncio.create_task(fetch(asked, wanted)))
                    asked += wanted
                await run_in_thread(partial(part.append, await coming.popleft()))
                if order.wants_progress and time.monotonic() - reported > 1:
                    reported = time.monotonic()
                    call.notify(Progress(part.offset, size))
        finally:
            for task in coming:
                task.cancel()
            await asyncio.gather(*coming, return_exceptions=True)

    async def take_piece(self, request: PushPiece, call: Call) -> Pushed:
        push = request.push
        locate(self._machine.path_rules(call.caller), next(upload_paths(push.name)), write=True)
        async with self.partial_files.of(call.caller.key, push.size, push.sha256) as part:
            if request.offset + len(request.data) > push.size:
                raise Invalid(f"More was sent than the {push.size} bytes that the file was said to have.")
            if request.offset == part.offset:
                await run_in_thread(partial(part.append, request.data))
            return Pushed(part.offset)

    async def place(self, call: Call, part: PartialFile, path: str, name: str, note: str) -> Changed:
        await run_in_thread(part.verify)
        async with self._naming:
            typed = self._destination(call, path, name)
            return await place_file(self._machine, call, part.path, typed, note, overwrite=bool(path))

    def _destination(self, call: Call, path: str, name: str) -> str:
        path_rules = self._machine.view(call.caller)
        if path:
            is_folder = path.endswith(("/", os.sep)) or os.path.isdir(locate(path_rules, path, write=True))
            return os.path.join(path, safe_name(name)) if is_folder else path
        folder = os.path.join(path_rules.roots[0] if path_rules.roots else "", UPLOADS)
        paths = (folder + each.removeprefix(UPLOADS) for each in upload_paths(name))
        return next(each for each in paths if not os.path.lexists(each))


class PushFile(Args):
    name: str
    size: int
    sha256: str
    request_id: str | None = None


@tool("write", listed=False)
async def push_file(args: PushFile, call: Call, receiver: Receiver) -> Changed:
    """The last step of `hawser push`: puts a file that was sent to /api/upload in uploads/."""
    note = f"({size_text(args.size)}, pushed, sha256 {args.sha256})"
    async with receiver.partial_files.of(call.caller.key, args.size, args.sha256) as part:
        return await receiver.place(call, part, "", args.name, note)
