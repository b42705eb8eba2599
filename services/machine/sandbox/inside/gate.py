"""The part of a shim that sees each change that its command begins to make to a file."""

import ctypes
import os
import re
import select
import socket
import struct
import sys

assert sys.platform != "win32"

FOLDER_FD = 199
FILTER_MODE, NEW_LISTENER, WAIT_KILLABLE, CONTINUE = 1, 0x8, 0x20, 1
NOTICE_RECEIVE, NOTICE_ANSWER, NOTICE_FLAGS, WAKE_ON_THIS_CORE = 0xC0502100, 0xC0182101, 0x40082104, 1
WRITING, QUIET, QUIET_SEC = b"w", b"q", 0.02
NOTICE = struct.Struct("QI4xi12x6Q")  # its number, the thread, the call and its arguments
OPENAT2, OPENS_TO_WRITE, O_PATH, AT_FDCWD, PATH_MAX = 437, 0o1103, 0o10000000, -100, 4096
LOG_STARTED, LOG_LOST, MAX_LOG_BYTES = b"+\0", b"?\0", 64 << 20
MAX_REAL_FOLDERS = 10_000
ONE, TWO, NO_FLAGS = ctypes.c_ulong(1), ctypes.c_ulong(2), ctypes.c_ulong(0)
NO_FILES = (b"/dev/null", b"/dev/tty", b"/dev/fd/%d" % FOLDER_FD)
OWN_FILES = {b"/proc/self/": b"", b"/dev/fd/": b"fd/", b"/dev/stdout": b"fd/1", b"/dev/stderr": b"fd/2"}
NOTICE_ADD_FD, AND_ANSWER, O_EXCL, MFD_CLOEXEC = 0x40182103, 0x2, 0o200, 0x1
ANSWER = struct.Struct("i")
GO_ON = -1  # The daemon answers this, or the error number that the call is to end with.

type Seccomp = tuple[int, bytes, dict[int, list[tuple[int, int, bytes]]]]
"""What `linux.seccomp.gate_filter` returns."""
type ForGit = tuple[bytes, dict[int, tuple[bytes, int]]]
"""The paths for which the daemon acts in git's place, and each call's kind with the place of its flags."""

libc = ctypes.CDLL(None)
real_folders: set[bytes] = set()
"""No link leads through these. Only a rename or a new link can change that."""


class Gate:
    """Holds up each call that begins a change to a file, and appends its path to the command's log (`fs.write_log`).

    It also tells the daemon when the command stops changing files, and holds up its next change until the daemon
    agrees. What appears in between is then known to be the owner's. Where the kernel refuses, it says nothing.
    """

    def __init__(self) -> None:
        self._listener: int | None = None
        self._paths: dict[int, list[tuple[int, int, bytes]]] = {}
        self._roots: tuple[bytes, ...] = ()
        self._log = self._daemon = -1
        self._room = 0
        self._quiet = False
        self._callers: set[int] = set()
        self._memory = Memory()
        self._for_git: ForGit = b"", {}
        self._drafts: dict[int, tuple[bytes, int, int]] = {}  # for each thread: a path, a mode and its content so far

    def begin(self, seccomp: Seccomp, roots: list[str], for_git: ForGit, log: int, daemon: int = -1) -> None:
        """The filter stays on this process, and so serves its later commands too."""
        call, rules, self._paths = seccomp
        self._for_git = for_git
        if self._listener is None:
            program = ctypes.create_string_buffer(rules)
            described = struct.pack("HP", len(rules) // 8, ctypes.addressof(program))
            self._listener = libc.syscall(call, FILTER_MODE, NEW_LISTENER | WAIT_KILLABLE, described)
            libc.ioctl(self._listener, ctypes.c_ulong(NOTICE_FLAGS), ctypes.c_ulong(WAKE_ON_THIS_CORE))
        real_folders.clear()
        self._roots = tuple(os.fsencode(os.path.join(root, "")) for root in roots)
        self._log, self._daemon, self._room, self._quiet = log, daemon, MAX_LOG_BYTES, False
        self._callers.clear()
        if self._listener >= 0:
            os.write(log, LOG_STARTED)

    def end(self) -> None:
        self._hand_in_drafts(list(self._drafts))
        for descriptor in (self._log, self._daemon):
            if descriptor >= 0:
                os.close(descriptor)
        self._log = self._daemon = -1

    def select(self, descriptors: list[int], seconds: float | None = None) -> list[int]:
        """Works like `select.select`, and answers the command's calls meanwhile. It may return early, with nothing."""
        listener = self._listener
        if listener is None or listener < 0:
            return select.select(descriptors, [], [], seconds)[0]
        may_fall_quiet = self._daemon >= 0 and not self._quiet and seconds is None
        ready = select.select([listener, *descriptors], [], [], QUIET_SEC if may_fall_quiet else seconds)[0]
        if listener in ready:
            ready.remove(listener)
            self._answer(listener)
        elif may_fall_quiet and not ready:
            self._callers = {each for each in self._callers if process_status(each)[0] in (b"R", b"D")}  # in a call?
            self._quiet = not self._callers and self._tell(QUIET)
        return ready

    def _tell(self, word: bytes) -> bool:
        try:
            os.write(self._daemon, word)
            return word == QUIET or bool(os.read(self._daemon, 1))
        except OSError:
            return False

    def _answer(self, listener: int) -> None:
        notice = ctypes.create_string_buffer(NOTICE.size)
        if libc.ioctl(listener, ctypes.c_ulong(NOTICE_RECEIVE), notice):
            return
        number, thread, call, *arguments = NOTICE.unpack(notice)
        if self._quiet and not self._tell(WRITING):
            return
        self._quiet = False
        if self._daemon >= 0:
            self._callers.add(thread)
        self._hand_in_drafts([each for each in self._drafts if each == thread or not process_status(each)[0]])
        try:
            records = self._records(thread, call, arguments)
        except OSError, OverflowError, struct.error:  # Its memory can't be read.
            records = LOG_LOST
        if self._room > 0:
            self._room -= len(records)
            if records:
                os.write(self._log, records if self._room > 0 else LOG_LOST)
        paths = [record[1:] for record in records.split(b"\0")[:-1]]
        error = self._ask_for_git(thread, call, arguments, paths)
        if thread in self._drafts:
            given = struct.pack("QIIII", number, AND_ANSWER, self._drafts[thread][2], 0, os.O_CLOEXEC)
            if libc.ioctl(listener, ctypes.c_ulong(NOTICE_ADD_FD), given) >= 0:
                return
            os.close(self._drafts.pop(thread)[2])
            error = GO_ON
        answer = (number, 0, 0, CONTINUE) if error == GO_ON else (number, 0, -error, 0)
        libc.ioctl(listener, ctypes.c_ulong(NOTICE_ANSWER), struct.pack("QqiI", *answer))

    def _ask_for_git(self, thread: int, call: int, arguments: list[int], paths: list[bytes]) -> int:
        """A mount would refuse git this call. The daemon may do it instead: see `linux/git_requests.py`."""
        pattern, calls = self._for_git
        if self._daemon < 0 or call not in calls or not paths or not re.search(pattern, paths[-1]):
            return GO_ON
        kind, flags_at = calls[call]
        flags, mode = arguments[flags_at : flags_at + 2]
        if kind == b"unlinkat":
            kind = b"rmdir" if flags else b"unlink"
        if kind == b"rename" and paths[0] != paths[-1] + b".lock":
            return GO_ON
        if (kind == b"open" and not flags & O_EXCL) or program_name(thread) != b"git":
            return GO_ON
        error = self._request(kind, paths[-1])
        if kind == b"open" and not error:
            draft = libc.memfd_create(b"draft", MFD_CLOEXEC)
            if draft < 0:
                return GO_ON
            self._drafts[thread] = paths[-1], mode & 0o777, draft
        return error

    def _hand_in_drafts(self, threads: list[int]) -> None:
        """Git writes one file at a time, so its next call shows that the last file is complete."""
        for path, mode, draft in map(self._drafts.pop, threads):
            self._request(b"write", path, mode, draft)
            os.close(draft)

    def _request(self, kind: bytes, path: bytes, mode: int = 0, *content: int) -> int:
        try:
            with socket.socket(fileno=os.dup(self._daemon)) as daemon:
                socket.send_fds(daemon, [b"%s %d %s" % (kind, mode, path)], content)
                return int(ANSWER.unpack(daemon.recv(ANSWER.size))[0])
        except OSError, struct.error:
            return GO_ON

    def _records(self, thread: int, call: int, arguments: list[int]) -> bytes:
        if call == OPENAT2:
            flags = struct.unpack_from("Q", self._memory.read(thread, arguments[2]))[0]
            if not flags & OPENS_TO_WRITE:
                return b""
        records = b""
        for folder_at, path_at, kind in self._paths[call]:
            typed = self._memory.read(thread, arguments[path_at]).partition(b"\0")[0]
            if typed not in NO_FILES:
                folder = ctypes.c_int(arguments[folder_at]).value if folder_at >= 0 else AT_FDCWD
                path = resolve(thread, folder, typed, follow=kind in (b"w", b"f"))
                if path.startswith(self._roots):
                    records += (kind if kind in (b"w", b"m") else b"n") + path + b"\0"
        if kind in (b"m", b"s"):
            real_folders.clear()
        return records


class Memory:
    """Reads from other processes, at a fraction of the cost of opening their files in /proc."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(PATH_MAX)
        self._ours = struct.pack("PN", ctypes.addressof(self._buffer), PATH_MAX)

    def read(self, thread: int, address: int) -> bytes:
        """The second page may not be mapped, and then only the first is read."""
        first = PATH_MAX - address % PATH_MAX
        theirs = struct.pack("PNPN", address, first, address + first, PATH_MAX - first)
        size = libc.process_vm_readv(thread, self._ours, ONE, theirs, TWO, NO_FLAGS)
        if size <= 0:
            raise OSError("its memory can't be read")
        return self._buffer.raw[:size]


def resolve(thread: int, folder: int, typed: bytes, follow: bool) -> bytes:
    """Returns the real path that another process means, or nothing if its call is about to fail."""
    try:
        if not typed.startswith(b"/"):
            start = b"/proc/%d/cwd" % thread if folder == AT_FDCWD else b"/proc/%d/fd/%d" % (thread, folder)
            typed = os.readlink(start) + b"/" + typed
        elif typed.startswith((b"/proc/", b"/dev/")):
            for alias, meant in OWN_FILES.items():
                if typed.startswith(alias):
                    typed = b"/proc/%d/" % thread + meant + typed[len(alias) :]
        parent, _, name = typed.rstrip(b"/").rpartition(b"/")
        path = (parent if parent in real_folders else real_folder(parent)) + b"/" + name
        is_link = follow and os.access(path, os.F_OK, follow_symlinks=False) and os.path.islink(path)
        return os.path.realpath(path) if is_link or name in (b"", b".", b"..") else path
    except OSError:
        return b""


def real_folder(path: bytes) -> bytes:
    opened = os.open(path + b"/", O_PATH)
    try:
        real = os.readlink(b"/proc/self/fd/%d" % opened).rstrip(b"/")
    finally:
        os.close(opened)
    if len(real_folders) < MAX_REAL_FOLDERS:
        real_folders.add(real)
    return real


def program_name(thread: int) -> bytes:
    try:
        with open(f"/proc/{thread}/comm", "rb") as name:
            return name.read().strip()
    except OSError:
        return b""


def process_status(pid: int | str) -> tuple[bytes, int]:
    """Returns the state and the parent of a process. One that is gone has neither."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            state, parent, *_ = stat.read().rpartition(b")")[2].split()
    except OSError, ValueError:
        return b"", 0
    return state, int(parent)
