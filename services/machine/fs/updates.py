"""Changes a file that another program may be saving at the same moment, such that neither write is lost."""

import ctypes
import errno
import os
import secrets
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from services.machine.fs.operations import Update, temporary_name, write_chunks
from services.machine.fs.platforms import Folder, open_reader
from services.machine.fs.states import State

type Stamp = tuple[int, int, int]
"""A file's inode, size and time of its last write."""

_RENAME_CALLS = {"linux": ("renameat2", 2, 1), "darwin": ("renameatx_np", 2, 4)}
"""Each system's call, with its flags to exchange two names, and to take only a free one."""
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)


class Outdated(OSError):
    """The file is no longer the one that the change was planned on. Nothing was written."""

    def __init__(self, open_file: str = "") -> None:
        super().__init__(errno.ESTALE, "it was changed by something else just now")
        self.open_file = open_file  # its path, if a program has it open for writing


def stamp_of(found: os.stat_result) -> Stamp:
    return found.st_ino, found.st_size, found.st_mtime_ns


def has_writers(descriptor: int) -> bool:
    """Says whether any process has the file open for writing. Only Linux can tell, by refusing a lease."""
    if sys.platform == "linux":
        import fcntl
        import signal

        try:
            # The usual signal for a broken lease would end this process. This one is ignored.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError as error:
            return error.errno == errno.EAGAIN
    return False


@dataclass
class Addition(Update):
    """Adds bytes to the end of the file where it lies, so that its other writers can go on."""

    data: bytes
    stamp: Stamp  # Only its inode must still be the same.

    def carry_out(self, folder: Folder, name: str) -> None:
        with open(folder.open_to_write(name, os.O_APPEND), "ab", buffering=0) as file:
            found = os.fstat(file.fileno())
            if found.st_ino != self.stamp[0]:
                raise Outdated
            written = 0
            try:
                while written < len(self.data):
                    written += file.write(memoryview(self.data)[written:])
            except OSError:
                if os.fstat(file.fileno()).st_size == found.st_size + written:  # Nobody else's bytes are cut.
                    file.truncate(found.st_size)
                raise
            os.fsync(file.fileno())


@dataclass
class Replacement(Update):
    """Puts a whole new file in the place of the one that was read, unless that has been written to since."""

    data: bytes
    state: State
    stamp: Stamp | None  # None means that no file was there.
    old: bytes | None  # A file's clock is too coarse to show every write, so its content is compared too.

    def carry_out(self, folder: Folder, name: str) -> None:
        temporary = temporary_name()
        try:
            write_chunks([self.data], folder, temporary, self.state)
            if self.stamp:
                self._exchange(folder, temporary, name)
            else:
                _create(folder, temporary, name)
        finally:
            with suppress(OSError):
                os.unlink(folder.at(temporary), dir_fd=folder.fd)

    def _exchange(self, folder: Folder, temporary: str, name: str) -> None:
        """The old file is looked at again once nobody can open it, and is put back if a save slipped in."""
        ours = folder.stat(temporary)
        sees_writers = not _may_be_open(folder, temporary)  # A network disk refuses every lease.
        if problem := self._problem(folder, name, sees_writers):
            raise problem
        # In this order, the last thing that a watcher hears of the name is that a file arrived there.
        if not _rename(folder, name, temporary, exchange=True):
            _replace(folder, temporary, name)
        elif problem := self._problem(folder, temporary, sees_writers):
            _rename(folder, name, temporary, exchange=True)
            is_open = sees_writers and _may_be_open(folder, temporary)
            back = folder.stat(temporary)
            if ours and back and stamp_of(ours) == stamp_of(back) and not is_open:
                raise problem
            beside = f"{name[:50]}.conflict-{secrets.token_hex(3)}"
            _replace(folder, temporary, beside)
            raise OSError(errno.EBUSY, f"it was saved twice during this write, and the later save is in {beside}")

    def _problem(self, folder: Folder, name: str, sees_writers: bool) -> Outdated | None:
        path = os.path.join(folder.path, name)
        with suppress(OSError), open_reader(path) as file:
            # A writer that is gone by this question has left its bytes for the next ones.
            if sees_writers and has_writers(file.fileno()):
                return Outdated(path)
            if stamp_of(os.fstat(file.fileno())) == self.stamp and (self.old is None or file.read() == self.old):
                return None
        return Outdated()


def _may_be_open(folder: Folder, name: str) -> bool:
    try:
        with open_reader(os.path.join(folder.path, name)) as file:
            return has_writers(file.fileno())
    except OSError:
        return True


def _create(folder: Folder, temporary: str, name: str) -> None:
    with suppress(FileExistsError):
        if _rename(folder, temporary, name, exchange=False):
            return None
        if not folder.stat(name):
            return _replace(folder, temporary, name)
    raise Outdated


def _replace(folder: Folder, source: str, name: str) -> None:
    os.replace(folder.at(source), folder.at(name), src_dir_fd=folder.fd, dst_dir_fd=folder.fd)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _rename(folder: Folder, source: str, name: str, exchange: bool) -> bool:
    """Exchanges two files, or else takes only a free name. Returns False where the system or the disk can't."""
    function, exchanging, exclusive = _RENAME_CALLS.get(sys.platform, ("", 0, 0))
    call = getattr(_libc(), function, None) if function else None
    if not call:
        return False
    if not call(folder.fd, os.fsencode(source), folder.fd, os.fsencode(name), exchanging if exchange else exclusive):
        return True
    code = ctypes.get_errno()
    if code in _UNSUPPORTED:
        return False
    raise OSError(code, os.strerror(code))
