"""Turns the system's errors into sentences that name a next step."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from services.lib.tools import Failed, Invalid, NotFound

_NEXT_STEP = {
    errno.ENOSPC: "Free some disk space, then try again.",
    errno.EACCES: "Ask the owner to change its permissions.",
    errno.EPERM: "Ask the owner to change its permissions.",
    errno.ENOTDIR: "A part of the path is a file; check it with list_files.",
    errno.ELOOP: "Its links lead in a circle; see file_info.",
    errno.ENAMETOOLONG: "Use a shorter name.",
}
_KINDS = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
    stat.S_IFIFO: "named pipe (FIFO)",
    stat.S_IFSOCK: "socket",
}


def kind_of(mode: int) -> str:
    return _KINDS.get(stat.S_IFMT(mode), "device")


def require_file(mode: int, shown: str) -> None:
    if not stat.S_ISREG(mode):
        step = "Use list_files to see inside." if stat.S_ISDIR(mode) else "Name a regular file."
        raise Invalid(f"{shown} is a {kind_of(mode)}, not a regular file. {step}")


def explain(error: OSError, shown: str) -> Failed:
    if error.errno == errno.ENOENT:
        return NotFound(f"{shown} does not exist. Find it with list_files or search_files.")
    step = _NEXT_STEP.get(error.errno or 0, "Check it with file_info, then try again.")
    return Failed(f"{shown}: {error.strerror or os.strerror(errno.EIO)}. {step}")


@contextmanager
def explained(shown: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise explain(error, shown) from error


def size_text(size: float) -> str:
    for unit, length in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size >= length:
            return f"{size / length:.1f} {unit}".replace(".0 ", " ")
    return f"{size:.0f} B"
