"""Finds the programs that have a file open for writing. They would go on writing to one that was replaced."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress

from services.machine.fs.inotify import sees_all_changes
from services.machine.fs.platforms import open_reader
from services.machine.fs.updates import has_writers


def programs_writing(paths: Collection[str]) -> dict[str, str]:
    """Returns the name of a program for each of the files that one is writing to."""
    answers = {path: _has_writer(path) for path in paths}
    suspects = {path for path, answer in answers.items() if answer is not False}
    if not suspects:
        return {}
    # Another user's program is not listed. A network disk grants no lease, whether or not anybody writes.
    unnamed = [path for path in suspects if answers[path] and sees_all_changes(os.path.dirname(path))]
    named = {path: program for path, program in _open_files() if path in suspects}
    return {path: "another program" for path in unnamed if _has_writer(path)} | named


def _has_writer(path: str) -> bool | None:
    """This takes microseconds, where a look at all processes takes many milliseconds. None means that it can't tell."""
    with suppress(OSError), open_reader(path, buffering=0) as file:
        if sys.platform == "linux" and os.fstat(file.fileno()).st_uid == os.geteuid():
            return has_writers(file.fileno())
    return None


def _open_files() -> Iterator[tuple[str, str]]:
    """Only Linux tells how a file was opened, so elsewhere a reader counts too."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            for file in process.open_files():
                if getattr(file, "mode", "w") != "r":
                    yield file.path, f"{process.name()} (process {process.pid})"
