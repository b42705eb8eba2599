"""Serves both ends of a transfer."""

import asyncio
from functools import partial

from bus_schema.transfer import InspectFile, PushPiece, ReadPiece, ReceiveFile
from services.lib.tools import Part, bind
from services.machine.tools.context import Machine
from services.machine.tools.transfer.receiving import Receiver, push_file
from services.machine.tools.transfer.sending import inspect_file, read_piece

TIDY_SEC = 3600


async def install(machine: Machine) -> None:
    receiver, toolbox = Receiver(machine), machine.toolbox
    toolbox.on(InspectFile, partial(inspect_file, machine))
    toolbox.on(ReadPiece, partial(read_piece, machine))
    toolbox.on(ReceiveFile, receiver.receive)
    if not machine.joined:
        toolbox.on(PushPiece, receiver.take_piece)
        toolbox.put("transfer", Part(bind(receiver, push_file)))

    async def keep_tidy() -> None:
        while True:
            receiver.drafts.tidy()
            await asyncio.sleep(TIDY_SEC)

    machine.spawn(keep_tidy())
