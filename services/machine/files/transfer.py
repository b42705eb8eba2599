"""For files that travel between machines: open one to send, and put one that arrived in its place."""

import errno
import os
from functools import partial
from pathlib import Path

from bus_schema.files import Changed
from services.machine.context import Machine
from services.machine.disk import Folder, set_owner_and_mode
from services.machine.files.access import asks_first, open_checked
from services.machine.files.applying import fill_with
from services.machine.files.changing import Changer
from services.machine.files.errors import explained, size_text
from services.machine.files.history import History, change_by
from services.machine.files.states import CHUNK, UMASK, State, Step, chunk_name, missing_folders, with_content
from services.machine.reach import reach_for
from services.toolkit import Call, Invalid

__all__ = ["check_landing", "land_file", "open_checked"]

MAX_HASHED = 8 << 20
"""Whether a larger file was changed after it landed is told by its size and time."""


async def check_landing(machine: Machine, call: Call, typed: str, note: str = "") -> str:
    """Refuses, or asks the owner, before any byte is sent. `note` tells the owner what would arrive."""
    changer = Changer(machine.shared(History), call, reach_for(machine, call.caller))
    with explained(typed):
        return await changer.history.run(lambda: _cleared(changer, typed, note, True)[0])


async def land_file(
    machine: Machine,
    call: Call,
    source: Path,
    typed: str,
    note: str = "",
    overwrite: bool = True,
    mode: int | None = None,
) -> Changed:
    """Uses up `source`. `mode` is for a new file; one that is replaced keeps its own."""
    changer = Changer(machine.shared(History), call, reach_for(machine, call.caller))

    def land() -> Changed:
        real, before = _cleared(changer, typed, note, overwrite)
        found, shown = source.stat(), changer.reach.show(real)
        new_mode = (0o666 if mode is None else mode & 0o777) & ~UMASK
        kept_mode, owner = (before.mode, before.owner) if before else (new_mode, None)
        after = State("file", kept_mode, owner, found.st_size, found.st_mtime_ns)
        if after.size <= MAX_HASHED:
            after = with_content(os.path.realpath(source), after, chunk_name)
        steps = changer.history.save([*missing_folders(real), Step.at(real, before, after)])
        changer.history.perform(change_by(call, f"receive {shown}"), steps, changer.reach, partial(_bring, source))
        return changer.reply(f"Wrote {shown} ({size_text(after.size)}).", real, "", steps)

    with explained(typed):
        return await changer.history.change(call, land)


def _cleared(changer: Changer, typed: str, note: str, overwrite: bool) -> tuple[str, State | None]:
    real, before = changer.target(typed)
    if before and not overwrite:
        raise Invalid(f"The destination {typed} exists. Name another.")
    steps = [*missing_folders(real), Step.at(real, before, None)]
    changer.ask(
        "write", steps, f"write {changer.reach.show(real)} {note}".strip(), asks_first(changer.reach, typed, real)
    )
    return real, before


def _bring(source: Path, folder: Folder, name: str, state: State) -> None:
    with source.open("r+b") as file:
        set_owner_and_mode(file.fileno(), state.mode | 0o400, state.owner)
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
