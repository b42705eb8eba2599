"""Does for git what the mounts keep it from doing, where that is harmless. The gate hands these calls over.

A guarded file is removed or written only if the owner's own history has that very content, so nothing is lost and
nothing is planted. Any process may have made the request, so all of it is checked here.
"""
# ruff: noqa: E402

import errno
import fcntl
import os
import re
import secrets
import signal
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

assert sys.platform == "linux"

from services.machine.fs import guarded
from services.machine.fs.paths import ancestors, is_within
from services.machine.fs.platforms import Folder, open_reader
from services.machine.sandbox.inside.gate import GO_ON, ForGit
from services.machine.sandbox.layout import Layout
from services.machine.sandbox.linux.git_support import SandboxGit
from services.machine.sandbox.linux.guarded_index import GuardedIndex
from services.machine.sandbox.linux.seccomp import gits_calls

MAX_FILES = 1000
MAX_GUARDED_BYTES = 16 << 20
_GUARDED_NAME = "|".join(map(re.escape, guarded.ASK_TO_WRITE))
FOR_GIT: ForGit = rf"(?i)/(({_GUARDED_NAME})(/|$)|config(\.worktree)?$)".encode(), gits_calls()


@dataclass(frozen=True)
class GitRequest:
    kind: str  # `rename`, `unlink`, `rmdir`, `mkdir`, `open` or `write`
    path: str
    mode: int = 0
    content: bytes = b""
    modified_ns: int = 0

    @classmethod
    def parse(cls, message: bytes, drafts: list[int]) -> GitRequest:
        kind, mode, path = os.fsdecode(message).split(" ", 2)
        if not drafts:
            return cls(kind, path)
        with open(drafts[0], "rb") as draft:
            content = os.pread(draft.fileno(), MAX_GUARDED_BYTES + 1, 0)
            return cls(kind, path, int(mode), content, os.fstat(draft.fileno()).st_mtime_ns)


def serve(request: GitRequest, git: SandboxGit, index: GuardedIndex, layout: Layout) -> tuple[int, str]:
    """Returns the call's error number or `GO_ON`, and a note for the agent. Call it with the index's lock held."""
    path = request.path
    shown = layout.spec.path_rules.show(path)
    if not layout.lets_write(path) or path != os.path.normpath(path):
        return GO_ON, ""
    try:
        if request.kind == "rename":
            return _save_config(path, git, index)
        if not _is_behind_mount(path, index, layout):
            return GO_ON, ""
        if _change(request, git, index):
            return 0, ""
    except OSError as error:
        return error.errno or errno.EIO, ""
    if request.kind == "write":
        return errno.EPERM, (
            f"{shown} was not written, since the owner's tools run it and that version is in none of the owner's "
            "commits. Use write_file, which asks the owner, or `git restore` it from a commit of theirs"
        )
    return GO_ON, ""


def _save_config(path: str, git: SandboxGit, index: GuardedIndex) -> tuple[int, str]:
    if path not in git.copies or path in index.suspects or path not in index.found:
        return GO_ON, ""
    if refused := git.copies[path].save_draft():
        return errno.EPERM, (
            f"the sandbox keeps .git/config from changes that could run a program or redirect the owner's remotes: "
            f"{', '.join(refused[:5])[:300]!r}. Use `git -c NAME=VALUE …`, or a new remote"
        )
    return 0, ""


def _is_behind_mount(path: str, index: GuardedIndex, layout: Layout) -> bool:
    rules = layout.spec.path_rules
    is_own_code = any(is_within(path, each) for each in guarded.own_code())
    if rules.is_protected(path) or rules.is_git_control(path) or is_own_code:
        return False
    names = (each for each in ancestors(path) if guarded.asks_to_write(os.path.basename(each)))
    return any(each in index.found and each not in index.suspects for each in names)


def _change(request: GitRequest, git: SandboxGit, index: GuardedIndex) -> bool:
    path = request.path
    name = os.path.basename(path)
    with Folder(os.path.dirname(path)) as folder:
        match request.kind:
            case "unlink" if holds_committed(path, git):
                _remove(os.unlink, folder, path, index)
            case "rmdir":
                _remove(os.rmdir, folder, path, index)
            case "mkdir":
                os.mkdir(name, dir_fd=folder.fd)
            case "open" if not folder.stat(name):
                pass
            case "write" if git.is_committed(path, request.content, request.mode):
                _create(folder, name, request)
            case _:
                return False
    return True


def _remove(remove: Callable[..., None], folder: Folder, path: str, index: GuardedIndex) -> None:
    """Its mount goes with it, so what comes to bear that name next may be a command's."""
    before = index.suspects
    index.suspects |= {path} & index.found.keys()
    try:
        remove(os.path.basename(path), dir_fd=folder.fd)
    except OSError:
        index.suspects = before
        raise


def _create(folder: Folder, name: str, request: GitRequest) -> None:
    mode = 0o777 if request.mode & stat.S_IXUSR else 0o666
    draft = f".{secrets.token_hex(8)}"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder.fd), "wb") as file:
            file.write(request.content)
            file.flush()
            os.utime(file.fileno(), ns=(request.modified_ns,) * 2)  # Git has noted that time in its index.
        os.link(draft, name, src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
    finally:
        os.unlink(draft, dir_fd=folder.fd)


def holds_committed(path: str, git: SandboxGit, finished: bool = True) -> bool:
    """Says whether every file at or below it is from the owner's history. Git may be writing an unfinished one."""
    with suppress(OSError):
        return all(_is_committed_file(each, git, finished) for each in _files(path))
    return False


def committed_files(folder: str, git: SandboxGit) -> list[GitRequest]:
    """Returns what it takes to write again those of its files that are from the owner's history."""
    found = []
    with suppress(OSError):
        for path in _files(folder):
            with suppress(OSError), open_reader(path) as file:
                status = os.fstat(file.fileno())
                content = file.read(MAX_GUARDED_BYTES + 1) if stat.S_ISREG(status.st_mode) else None
                if content is not None and git.is_committed(path, content, status.st_mode):
                    found.append(GitRequest("write", path, status.st_mode, content, status.st_mtime_ns))
    return found


def put_back(files: list[GitRequest]) -> None:
    """Without these, the next commit would record the deletion of a folder that was set aside."""
    for each in files:
        with suppress(OSError):
            parent, name = os.path.split(each.path)
            for missing in reversed([*takewhile(lambda path: not os.path.lexists(path), ancestors(parent))]):
                with Folder(os.path.dirname(missing)) as folder:
                    os.mkdir(os.path.basename(missing), dir_fd=folder.fd)
            with Folder(parent) as folder:
                _create(folder, name, each)


def _files(path: str) -> Iterator[str]:
    ahead = [path]
    for _ in range(MAX_FILES):
        if not ahead:
            return
        path = ahead.pop()
        with suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(path).st_mode):
                ahead += [os.path.join(path, name) for name in os.listdir(path)]
            else:
                yield path
    raise OSError(errno.E2BIG, "it holds too many files")


def _is_committed_file(path: str, git: SandboxGit, finished: bool) -> bool:
    try:
        file = open_reader(path)
    except FileNotFoundError:
        return not finished
    with file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1 or status.st_size > MAX_GUARDED_BYTES:
            return False
        if finished and _is_being_written(file.fileno()):
            return False
        content = file.read(MAX_GUARDED_BYTES + 1)
    return (not content and not finished) or git.is_committed(path, content, status.st_mode)


def _is_being_written(descriptor: int) -> bool:
    """The kernel gives no lease on a file that is open for writing."""
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # The usual signal for a broken lease would be fatal.
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False
