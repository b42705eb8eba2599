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
from services.machine.fs.operations import dress, fill_with
from services.machine.fs.platforms import Folder
from services.machine.fs.states import CHUNK, State, Step, chunk_name, missing_folders, replacing, with_content
from services.machine.tools.context import Machine
from services.machine.undo.file_changes import Changer

NEW_MODE = 0o644
MAX_HASHED = 8 << 20
"""Whether a larger file was changed after it landed is told by its size and time."""


async def check_landing(machine: Machine, call: Call, typed: str, note: str) -> str:
    """Refuses, or asks the owner, before any byte is sent. `note` tells the owner what would arrive."""
    changer = Changer(machine.history, call, machine.path_rules(call.caller))
    with explained(typed):
        return await changer.history.run(lambda: _cleared(changer, typed, note, True)[0])


async def land_file(machine: Machine, call: Call, source: Path, typed: str, note: str, overwrite: bool) -> Changed:
    """Uses up `source`. A file that is replaced keeps its mode."""
    changer = Changer(machine.history, call, machine.path_rules(call.caller))

    def land() -> Changed:
        real, before = _cleared(changer, typed, note, overwrite)
        found, shown = source.stat(), changer.path_rules.show(real)
        after = replace(replacing(real, before, found.st_size, NEW_MODE), modified=found.st_mtime_ns)
        if after.size <= MAX_HASHED:
            after = replace(after, chunks=with_content(os.path.realpath(source), after, chunk_name).chunks)
        steps = changer.history.save([*missing_folders(real), Step.at(real, before, after)])
        changer.perform(f"receive {shown}", steps, partial(_bring, source))
        return changer.reply(f"Wrote {shown} on {machine.name} {note}.", real, "", steps)

    with explained(typed):
        return await changer.history.change(call, land)


def _cleared(changer: Changer, typed: str, note: str, overwrite: bool) -> tuple[str, State | None]:
    real, before = changer.target(typed)
    if before and not overwrite:
        raise Invalid(f"The destination {typed} exists. Name another.")
    steps = [*missing_folders(real), Step.at(real, before, None)]
    changer.ask(
        "write", steps, f"write {changer.path_rules.show(real)} {note}", asks_first(changer.path_rules, typed, real)
    )
    return real, before


def _bring(source: Path, folder: Folder, name: str, state: State) -> None:
    with source.open("r+b") as file:
        dress(file.fileno(), replace(state, mode=state.mode | 0o400))
        os.fsync(file.fileno())
    try:
        os.rename(source, folder.at(name), dst_dir_fd=folder.fd)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with source.open("rb") as file:
            fill_with(iter(partial(file.read, CHUNK), b""), folder, name, state)
        os.utime(folder.at(name), ns=(state.modified, state.modified), dir_fd=folder.fd)
        source.unlink()
