"""Finds what a plan's own paths don't show: a database's other files, and programs at work."""

import os
from collections.abc import Collection
from contextlib import suppress

from services.machine.fs.paths import split
from services.machine.fs.states import state_at
from services.machine.fs.writers import programs_writing

_JOURNALS = ("-wal", "-shm", "-journal")
"""SQLite keeps a database in several files, which are right only together."""


def other_database_files(paths: Collection[str]) -> list[str]:
    """Returns the other files that there are of each database that one of the paths is part of."""
    journals = {path for path in paths if path.endswith(_JOURNALS)}
    for folder in {split(path)[0] for path in paths}:
        with suppress(OSError):
            journals.update(os.path.join(folder, name) for name in os.listdir(folder) if name.endswith(_JOURNALS))
    databases = ({main, *(main + end for end in _JOURNALS)} for main in {path.rpartition("-")[0] for path in journals})
    others = {*files for files in databases if any(file in paths for file in files)}
    return sorted(path for path in others if path not in paths and os.path.isfile(path))


def newer_database_files(paths: Collection[str], time: float) -> list[str]:
    """Returns the files that were written after `time`, and would not go back with the rest of their database."""
    states = {other: state_at(other) for other in other_database_files(paths) if not other.endswith("-shm")}
    return [other for other, state in states.items() if state and state.size and state.modified / 1e9 > time]


def files_in_use(replaced: Collection[str]) -> dict[str, str]:
    return programs_writing([*replaced, *other_database_files(replaced)])
