"""The system calls on files that Python lacks: a file's identity, a reflink, and a file in memory."""

import ctypes
import errno
import os
import struct
import sys
from functools import cache

if sys.platform == "linux":
    import fcntl

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX = struct.Struct("I76xqI164x")  # the mask of what is filled in, and the time of birth
_FICLONE, _MFD_CLOEXEC = 0x40049409, 1


def identity_of(path: str, found: os.stat_result) -> int:
    """Returns a number that a rename keeps. The inode's own is not enough, since the next new file may get it."""
    return hash((found.st_dev, found.st_ino, _birth(path, found) or found.st_mtime_ns))


def _birth(path: str, found: os.stat_result) -> float:
    """Returns 0 where the disk does not say."""
    if sys.platform != "linux":
        return float(getattr(found, "st_birthtime", 0))
    answer = ctypes.create_string_buffer(_STATX.size)
    statx = getattr(_libc(), "statx", None)  # Not every build of Python has `os.statx`.
    if not statx or statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, answer):
        return 0
    filled, seconds, nanoseconds = _STATX.unpack(answer)
    return int(seconds * 10**9 + nanoseconds) if filled & _STATX_BTIME else 0


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def file_in_memory() -> int:
    """Returns the descriptor of a new file without a name. Not every build of Python has `os.memfd_create`."""
    descriptor = int(_libc().memfd_create(b"hawser", _MFD_CLOEXEC))
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def reflink(source: int, target: int) -> None:
    """Makes one open file share the other's blocks until either is written. Raises `OSError` where a disk can't."""
    if sys.platform == "linux":
        fcntl.ioctl(target, _FICLONE, source)
    else:
        raise OSError(errno.EOPNOTSUPP, os.strerror(errno.EOPNOTSUPP))
