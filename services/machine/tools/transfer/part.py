"""Serves both ends of a transfer."""

from functools import partial

from bus_schema.transfer import InspectFile, PushPiece, ReadPiece, ReceiveFile
from services.lib.tools import Part, bind
from services.machine.tools.context import Machine
from services.machine.tools.transfer.receiving import Receiver, push_file
from services.machine.tools.transfer.sending import inspect_file, read_piece


async def install(machine: Machine) -> None:
    receiver = Receiver(machine)
    toolbox = machine.toolbox
    toolbox.on(InspectFile, partial(inspect_file, machine))
    toolbox.on(ReadPiece, partial(read_piece, machine))
    toolbox.on(ReceiveFile, receiver.receive)
    if not machine.joined:
        toolbox.on(PushPiece, receiver.take_piece)
        toolbox.put("transfer", Part(bind(receiver, push_file)))
    machine.tasks.supervise(receiver.partial_files.expire_forever())
