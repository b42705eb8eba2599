"""Puts a file that came from another machine in its place."""

import errno
import os
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from bus_schema.files import Changed
from services.lib.tools import Call, Invalid
from services.machine.fs.access import asks_first
from services.machine.fs.errors import explained
from services.machine.fs.operations import set_metadata, write_chunks
from services.machine.fs.platforms import Folder
from services.machine.fs.states import CHUNK, FileStep, State, chunk_name, missing_folders, replacing, with_content
from services.machine.tools.context import Machine
from services.machine.undo.file_changes import Changer

NEW_MODE = 0o644
MAX_HASHED = 8 << 20
"""Whether a larger file was changed after it arrived is told by its size and time."""


async def check_destination(machine: Machine, call: Call, typed: str, note: str) -> None:
    """Refuses, or asks the owner, before any byte is sent. `note` tells the owner what would arrive."""
    with explained(typed):
        await machine.history.run(partial(_approved_target, machine.changer(call), typed, note, True))


async def place_file(machine: Machine, call: Call, source: Path, typed: str, note: str, overwrite: bool) -> Changed:
    """Uses up `source`. A file that is replaced keeps its mode."""
    changer = machine.changer(call)

    def place() -> Changed:
        real, before = _approved_target(changer, typed, note, overwrite)
        found = source.stat()
        shown = changer.path_rules.show(real)
        after = replace(replacing(real, before, found.st_size, NEW_MODE), modified=found.st_mtime_ns)
        if after.size <= MAX_HASHED:
            after = replace(after, chunks=with_content(os.path.realpath(source), after, chunk_name).chunks)
        steps = changer.history.save([*missing_folders(real), FileStep.at(real, before, after)])
        changer.perform(f"receive {shown}", steps, partial(_move_in, source))
        return changer.reply(f"Wrote {shown} on {machine.name} {note}.", real, "", steps)

    with explained(typed):
        return await changer.history.change(call, place)


def _approved_target(changer: Changer, typed: str, note: str, overwrite: bool) -> tuple[str, State | None]:
    _, real, before, *_ = changer.target(typed)
    if before and not overwrite:
        raise Invalid(f"The destination {typed} exists. Name another.")
    steps = [*missing_folders(real), FileStep.at(real, before, None)]
    preview = f"write {changer.path_rules.show(real)} {note}"
    changer.ask("write", steps, preview, asks_first(changer.path_rules, typed, real))
    return real, before


def _move_in(source: Path, folder: Folder, name: str, state: State) -> None:
    with source.open("r+b") as file:
        set_metadata(file.fileno(), replace(state, mode=state.mode | 0o400))
        os.fsync(file.fileno())
    try:
        os.rename(source, folder.at(name), dst_dir_fd=folder.fd)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with source.open("rb") as file:
            write_chunks(iter(partial(file.read, CHUNK), b""), folder, name, state)
        os.utime(folder.at(name), ns=(state.modified, state.modified), dir_fd=folder.fd)
        source.unlink()
