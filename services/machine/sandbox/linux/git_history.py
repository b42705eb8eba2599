"""The owner's own history: the commits that their refs led to, as opposed to those that a command made.

A command can write anything in `.git`. So a ref counts only if it changed while no command could write, and every
object on the way from it is checked against its name.
"""
# ruff: noqa: E402

import ctypes
import glob
import hashlib
import os
import re
import stat
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, ClassVar

import msgspec

assert sys.platform == "linux"

from services.lib.config.home import write_private
from services.machine.sandbox.git.program import Git
from services.machine.sandbox.git.settings import Stamp, read_small, stamp
from services.machine.sandbox.inside.gate import libc
from services.machine.sandbox.ref_writes import RefWrites

MAX_COMMITS = 20_000
MAX_WORKTREES = 32
MAX_TIPS = 5_000
MAX_OBJECT_BYTES = 16 << 20
SEARCH_SEC = 10
RESERVED_NS = 20 * 10**9
SIGNS_OF_WORK = ("", "refs/heads", "FETCH_HEAD")
AT_FDCWD, AT_SYMLINK_NOFOLLOW, STATX_BTIME = -100, 0x100, 0x800
_BIRTH = struct.Struct("I76xqI")  # in a `struct statx`
_OBJECT_ID = re.compile(rb"^(?:[0-9a-f]{24})?[0-9a-f]{40}\b", re.MULTILINE)


class Saved(msgspec.Struct):
    tips: list[str] = []  # newest first
    busy_until_ns: int = 0


class OwnersHistory:
    _known: ClassVar[dict[Path, OwnersHistory]] = {}

    @classmethod
    def of(cls, git_dir: str, state_folder: Path) -> OwnersHistory:
        """It goes by the folder itself and not by its name, since a command may move a repository."""
        state = state_folder / f"history-1-{os.stat(git_dir).st_ino}-{_born_ns(git_dir)}"
        history = cls._known.get(state) or cls._known.setdefault(state, cls(state))
        history.git_dir = git_dir
        return history

    @classmethod
    def leave_all(cls, command: object, has_ended: bool) -> None:
        """The command has ended, or it changes no file until `enter` is called again."""
        for history in list(cls._known.values()):
            history._leave(command, has_ended)

    def __init__(self, state: Path) -> None:
        self.git_dir = ""
        self._state = state
        self._saved = Saved()
        with suppress(OSError, msgspec.DecodeError):
            self._saved = msgspec.msgpack.decode(state.read_bytes(), type=Saved)
        self._idle_since_ns = self._ended_ns = self._saved.busy_until_ns
        self._commands: set[object] = set()
        self._writing: set[object] = set()
        self._worktrees: list[str] = []
        self._stamps: list[Stamp] = []
        self._verdicts: dict[tuple[str, bytes, bool], bool] = {}

    @property
    def is_stale(self) -> bool:
        return not self._writing and self._stamps != self._signs()

    def read_refs(self, ref_writes: RefWrites, folders: list[str]) -> None:
        """Call it before a command may write. Only the refs in those folders of `refs` count."""
        idle_since = self._idle_since_ns
        # A command that makes no file can still write to one that it has open.
        ended = time.time_ns() if self._commands else self._ended_ns
        found = [*_tips_since(self.git_dir, folders, idle_since, ended, ref_writes)]
        if self._writing or self._idle_since_ns != idle_since:
            return
        self._worktrees = glob.glob("worktrees/*", root_dir=self.git_dir)[:MAX_WORKTREES]
        self._stamps = self._signs()
        if found:
            self._saved.tips = list(dict.fromkeys(found + self._saved.tips))[:MAX_TIPS]
            self._verdicts.clear()
            self._save()

    def enter(self, command: object) -> None:
        """Call it again every few seconds, so that a daemon that is killed leaves a record of when commands wrote."""
        self._commands.add(command)
        self._writing.add(command)
        if self._saved.busy_until_ns < time.time_ns() + RESERVED_NS // 2:
            self._saved.busy_until_ns = time.time_ns() + RESERVED_NS
            self._save()

    def _leave(self, command: object, has_ended: bool) -> None:
        if command in self._writing:
            self._writing.remove(command)
            self._idle_since_ns = time.time_ns()
            self._stamps = self._signs()
        if has_ended and command in self._commands:
            self._commands.remove(command)
            self._ended_ns = time.time_ns()

    def holds(self, path: str, content: bytes, runs: bool, git: Git) -> bool:
        """Says whether one of the owner's commits has that file. `path` starts at the top of the work tree."""
        asked = path, hashlib.sha256(content).digest(), runs
        if asked not in self._verdicts:
            self._verdicts[asked] = False
            with suppress(OSError, ValueError), _objects(self.git_dir, self._saved.tips, git) as objects:
                forms = {content, content.replace(b"\r\n", b"\n")}
                wanted = {objects.name_of(b"blob", each) for each in forms}
                versions = objects.versions(os.fsencode(path).split(b"/"), self._saved.tips)
                self._verdicts[asked] = any(
                    stat.S_ISREG(mode) and name in wanted and (mode & stat.S_IXUSR or not runs)
                    for mode, name in versions
                )
        return self._verdicts[asked]

    def _signs(self) -> list[Stamp]:
        return [stamp(f"{self.git_dir}/{name}") for name in (*SIGNS_OF_WORK, *self._worktrees)]

    def _save(self) -> None:
        with suppress(OSError):
            write_private(self._state, msgspec.msgpack.encode(self._saved))


def _tips_since(
    git_dir: str, folders: list[str], since_ns: int, changed_since_ns: int, ref_writes: RefWrites
) -> Iterator[str]:
    """Git makes a new file for each change to a ref. The second time serves where the disk keeps no time of birth."""
    # The owner's `git gc` packs a command's refs too, so packed ones count only at first sight.
    files = [f"{git_dir}/HEAD", *([] if since_ns else [f"{git_dir}/packed-refs"])]
    for kind in folders:
        files += [f"{folder}/{name}" for folder, _, names in os.walk(f"{git_dir}/refs/{kind}") for name in names]
    for path in files:
        with suppress(OSError):
            content = read_small(path)
            born = _born_ns(path)
            made, idle_since = (born, since_ns) if born else (os.lstat(path).st_ctime_ns, changed_since_ns)
            if made > max(idle_since, ref_writes.until_ns(path.removeprefix(git_dir))):
                yield from map(bytes.decode, _OBJECT_ID.findall(content))


def _born_ns(path: str) -> int:
    status = ctypes.create_string_buffer(256)
    statx = getattr(libc, "statx", None)
    if statx and not statx(AT_FDCWD, os.fsencode(path), AT_SYMLINK_NOFOLLOW, STATX_BTIME, status):
        known, seconds, nanoseconds = _BIRTH.unpack_from(status)
        if known & STATX_BTIME:
            return int(seconds * 10**9 + nanoseconds)
    return 0


class _Objects:
    def __init__(self, requests: IO[bytes], replies: IO[bytes], algorithm: str) -> None:
        self._requests = requests
        self._replies = replies
        self._algorithm = algorithm

    def name_of(self, kind: bytes, content: bytes) -> str:
        return hashlib.new(self._algorithm, b"%s %d\0%s" % (kind, len(content), content)).hexdigest()

    def versions(self, path: list[bytes], tips: list[str]) -> Iterator[tuple[int, str]]:
        """Yields the mode and the object of that path in each commit, nearest first."""
        ahead = deque(tips)
        seen = set(tips)
        trees: set[tuple[int, str]] = set()
        for _ in range(MAX_COMMITS):
            if not ahead:
                return
            header = self._read(ahead.popleft()).partition(b"\n\n")[0].decode(errors="replace")
            earlier = [name for name in re.findall(r"(?m)^(?:parent|object) (\w+)$", header) if name not in seen]
            seen.update(earlier)
            ahead += earlier
            tree = re.match(r"tree (\w+)", header)
            entry = (stat.S_IFDIR, tree[1]) if tree else None
            for depth, name in enumerate(path):
                if not entry or not stat.S_ISDIR(entry[0]) or (depth, entry[1]) in trees:
                    break
                trees.add((depth, entry[1]))
                entry = self._entry(entry[1], name)
            else:
                yield entry or (0, "")

    def _entry(self, tree: str, wanted: bytes) -> tuple[int, str] | None:
        entries = re.findall(rb"(?s)(\d+) ([^\0]+)\0(.{%d})" % (len(tree) // 2), self._read(tree))
        return next(((int(mode, 8), raw.hex()) for mode, name, raw in entries if name == wanted), None)

    def _read(self, name: str) -> bytes:
        """An object that is missing or forged reads as empty."""
        self._requests.write(f"{name}\n".encode())
        self._requests.flush()
        _, kind, *size = self._replies.readline().split()
        if not size:
            return b""
        if int(size[0]) > MAX_OBJECT_BYTES:
            raise ValueError("it is no commit or tree")
        content = self._replies.read(int(size[0]) + 1)[:-1]
        return content if self.name_of(kind, content) == name else b""


@contextmanager
def _objects(git_dir: str, tips: list[str], git: Git) -> Iterator[_Objects]:
    """Git gets an empty repository with only the objects of this one, so it meets none of its settings."""
    algorithm = "sha256" if tips and len(tips[0]) == 64 else "sha1"
    with tempfile.TemporaryDirectory(prefix="hawser-git-") as empty:
        Path(empty, "refs").mkdir()
        Path(empty, "HEAD").write_text("ref: refs/heads/none\n")
        Path(empty, "config").write_text(f"[core]\nrepositoryformatversion=1\n[extensions]\nobjectformat={algorithm}\n")
        environment = {"GIT_DIR": empty, "GIT_OBJECT_DIRECTORY": f"{git_dir}/objects", "GIT_CONFIG_NOSYSTEM": "1"}
        pipe = subprocess.PIPE
        argv = [git.program, "cat-file", "--batch"]
        with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment) as process:
            assert process.stdin and process.stdout
            timer = threading.Timer(SEARCH_SEC, process.kill)
            timer.start()
            try:
                yield _Objects(process.stdin, process.stdout, algorithm)
            finally:
                timer.cancel()
                process.kill()
