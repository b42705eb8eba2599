"""Carries out one step on the disk. A file appears whole or not at all."""

import errno
import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from services.machine.fs.platforms import Folder, set_attributes, set_owner_and_mode
from services.machine.fs.states import IMMUTABLE, FileStep, State, Tail

type Writer = Callable[[Folder, str, State], None]
"""Makes a new file of this name and state in this folder."""


class Update(ABC):
    """Carries out a file's step by itself, in place of a writer."""

    @abstractmethod
    def carry_out(self, folder: Folder, name: str) -> None: ...


def temporary_name() -> str:
    return f".hawser-{secrets.token_hex(6)}.tmp"


def write_chunks(chunks: Iterable[bytes], folder: Folder, name: str, state: State, sync: bool = True) -> None:
    with open(folder.open_to_write(name, os.O_CREAT | os.O_EXCL), "wb") as file:
        file.writelines(chunks)
        file.flush()
        set_metadata(file.fileno(), state)
        if sync:
            os.fsync(file.fileno())


def set_metadata(descriptor: int, state: State) -> None:
    """Gives a file all of the state but its content."""
    if state.attributes is not None:
        set_attributes(descriptor, state.attributes)
    set_owner_and_mode(descriptor, state.mode, state.owner)


def apply(step: FileStep, write: Writer | Update) -> None:
    """A step between a folder and anything else needs the old entry removed first.

    It fails rather than replace or remove a file that was saved after the step was planned.
    """
    parent, name = os.path.split(step.path)
    with Folder(parent) as folder:
        if step.source:
            _move(step.source, folder, name)
        elif isinstance(write, Update) and (step.tail or (step.after and step.after.kind == "file")):
            write.carry_out(folder, name)
        elif step.tail:
            _change_tail(step.tail, folder, name)
        elif step.after is None:
            _require_unchanged(folder, name, step.before)
            remove = os.rmdir if step.before and step.before.kind == "folder" else os.unlink
            remove(folder.at(name), dir_fd=folder.fd)
        elif step.after.kind == "folder":
            if step.before is None:
                os.mkdir(folder.at(name), step.after.mode | 0o700, dir_fd=folder.fd)
            with Folder(step.path) as made:
                # A folder that a group shares passes its set-group-id bit on.
                inherited = 0 if step.before else os.stat(made.path).st_mode & 0o2000
                made.set_mode(step.after.mode | inherited, step.after.owner)
        else:
            with _temporary(folder, name) as temporary:
                if step.after.kind == "link":
                    os.symlink(os.fsdecode(step.after.target), folder.at(temporary), dir_fd=folder.fd)
                elif not isinstance(write, Update):
                    write(folder, temporary, step.after)
                _require_unchanged(folder, name, step.before)


def _require_unchanged(folder: Folder, name: str, state: State | None) -> None:
    """A state without a time of its own is known by its size alone."""
    found = folder.stat(name)
    if found and state and state.kind == "file":
        is_same = found.st_size == state.size and state.modified in (0, IMMUTABLE, found.st_mtime_ns)
    else:
        is_same = bool(found) == bool(state)
    if not is_same:
        raise OSError(errno.ESTALE, "it was changed by something else just now")


@contextmanager
def _temporary(folder: Folder, name: str) -> Iterator[str]:
    temporary = temporary_name()
    try:
        yield temporary
        os.replace(folder.at(temporary), folder.at(name), src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
    except BaseException:
        with suppress(OSError):
            os.unlink(folder.at(temporary), dir_fd=folder.fd)
        raise


def _change_tail(tail: Tail, folder: Folder, name: str) -> None:
    with open(folder.open_to_write(name, os.O_APPEND), "ab", buffering=0) as file:
        found = os.fstat(file.fileno())
        if tail.cut and found.st_size != tail.start + len(tail.data):
            raise OSError(errno.ESTALE, "it was changed by something else just now")
        if tail.cut:
            file.truncate(tail.start)
        else:
            try:
                left = memoryview(tail.data)
                while left:
                    left = left[file.write(left) :]
            except OSError:
                file.truncate(found.st_size)
                raise
        os.fsync(file.fileno())


def _move(source: str, folder: Folder, name: str) -> None:
    parent, old = os.path.split(source)
    with Folder(parent) as origin:
        there, moving = folder.stat(name), origin.stat(old)
        if there and moving and not os.path.samestat(there, moving):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
        os.rename(origin.at(old), folder.at(name), src_dir_fd=origin.fd, dst_dir_fd=folder.fd)
