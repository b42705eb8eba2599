"""Finds what a plan's own paths don't show: a database's other files, and programs at work."""

import os
from collections.abc import Collection

from services.machine.fs.states import state_at
from services.machine.fs.writers import programs_writing

_JOURNALS = ("-wal", "-shm", "-journal")
"""SQLite keeps a database in several files, which are right only together."""


def database_files(path: str) -> list[str]:
    """Returns the files that there are of the database that this path is part of, or none if it is no such part."""
    main = next((path.removesuffix(end) for end in _JOURNALS if path.endswith(end)), path)
    journals = [main + end for end in _JOURNALS if os.path.lexists(main + end)]
    return [main, *journals] if journals or main != path else []


def newer_database_files(paths: Collection[str], time: float) -> list[str]:
    """Returns the files that were written after `time`, and would not go back with the rest of their database."""
    others = {other for path in paths for other in database_files(path) if other not in paths}
    states = {other: state_at(other) for other in sorted(others) if not other.endswith("-shm")}
    return [other for other, state in states.items() if state and state.size and state.modified / 1e9 > time]


def files_in_use(replaced: Collection[str]) -> dict[str, str]:
    return programs_writing(
        {each for path in replaced for each in database_files(path) or [path] if os.path.isfile(each)}
    )
