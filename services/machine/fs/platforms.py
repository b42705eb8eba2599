"""Holds what differs between Linux, macOS and Windows in how files are found and opened."""

import errno
import os
import sys
from contextlib import suppress
from typing import BinaryIO, Self

if sys.platform == "win32":
    _EXACTLY = os.O_BINARY
else:
    _EXACTLY = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY

type Attributes = dict[bytes, bytes]
"""These are a file's extended attributes. Its access control list is one of them."""
_ACL = b"system.posix_acl_access"
_OF_CONTENT = ("security.capability", "security.ima", "security.evm")  # The system drops these at any write.


def _path_of(descriptor: int, opened_as: str) -> str:
    """Returns where an open file really is."""
    if sys.platform == "linux":
        return os.readlink(f"/proc/self/fd/{descriptor}")
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0])
    real = os.path.realpath(opened_as)
    return real if os.path.samestat(os.fstat(descriptor), os.lstat(real)) else ""


def existing_path(path: str) -> str:
    """Returns the disk's own spelling of a path, with every link followed. Raises `OSError` if nothing is there."""
    if sys.platform == "linux":
        return _looked_up(path, os.O_PATH)
    if sys.platform == "darwin" and (os.path.isdir(path) or os.path.isfile(path)):
        return _looked_up(path, os.O_EVTONLY | os.O_NONBLOCK)
    return os.path.realpath(path, strict=True)


def _looked_up(path: str, flags: int) -> str:
    descriptor = os.open(path, flags)
    try:
        return _path_of(descriptor, path)
    finally:
        os.close(descriptor)


def is_too_long(name: str) -> bool:
    return len(os.fsencode(name) if sys.platform == "linux" else name) > 255


def _confirmed(descriptor: int, real: str) -> int:
    try:
        if _path_of(descriptor, real) != real:
            raise OSError(errno.ESTALE, "it was moved or replaced meanwhile", real)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def open_exactly(real: str) -> int:
    """Opens for reading the file at this real path, never one that a link swapped in leads to. It never waits."""
    return _confirmed(os.open(real, os.O_RDONLY | _EXACTLY), real)


def open_reader(real: str, buffering: int = -1) -> BinaryIO:
    """Given a folder's descriptor, `open` raises and leaves it open. One from its `opener` it closes."""
    return open(real, "rb", buffering, opener=lambda path, flags: open_exactly(path))


class Folder:
    """A folder held open, so that a link swapped in above it can't redirect what is done inside.

    Pass `at(name)` as the path and `fd` as the `dir_fd` of a system call.
    """

    def __init__(self, real: str) -> None:
        self.path = real
        self.fd: int | None = None
        if sys.platform != "win32":
            self.fd = _confirmed(os.open(real, os.O_RDONLY | os.O_DIRECTORY | _EXACTLY), real)
        elif os.path.realpath(real, strict=True) != real:
            raise OSError(errno.ESTALE, "it was moved or replaced meanwhile", real)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.fd is not None:
            os.close(self.fd)

    def at(self, name: str) -> str:
        return os.path.join(self.path, name) if self.fd is None else name

    def stat(self, name: str) -> os.stat_result | None:
        try:
            return os.stat(self.at(name), dir_fd=self.fd, follow_symlinks=False)
        except FileNotFoundError:
            return None

    def names(self) -> list[str]:
        return sorted(os.listdir(self.path if self.fd is None else self.fd))

    def open_to_write(self, name: str, flags: int) -> int:
        return os.open(self.at(name), os.O_WRONLY | flags | _EXACTLY, 0o600, dir_fd=self.fd)

    def set_mode(self, mode: int, owner: tuple[int, int] | None) -> None:
        if self.fd is not None:
            set_owner_and_mode(self.fd, mode, owner)


def attributes_of(descriptor: int) -> Attributes:
    found: Attributes = {}
    if sys.platform == "linux":
        with suppress(OSError):  # Not every disk has them.
            for name in os.listxattr(descriptor):
                if name not in _OF_CONTENT:
                    found[os.fsencode(name)] = os.getxattr(descriptor, name)
    return found


def set_attributes(descriptor: int, attributes: Attributes) -> None:
    """Call it before the mode is set. What this user or this disk may not set is left out."""
    if sys.platform == "linux":
        with suppress(OSError):  # A new file inherits its folder's list, which the one it replaces may not have had.
            os.removexattr(descriptor, _ACL)
        for name in sorted(attributes, key=lambda name: name == _ACL):  # The list may forbid writing the others.
            try:
                os.setxattr(descriptor, name, attributes[name])
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise


def set_owner_and_mode(descriptor: int, mode: int, owner: tuple[int, int] | None) -> None:
    """Only the superuser may give a file away, so anybody else keeps what they can: its group."""
    if sys.platform != "win32":
        for user, group in (owner, (-1, owner[1])) if owner else ():
            with suppress(OSError):
                os.fchown(descriptor, user, group)
                break
        os.fchmod(descriptor, mode)
