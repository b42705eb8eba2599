"""Starts commands for the daemon, and sees to it that none outlives its call.

Each byte on standard input brings a socket, for which a shim process is forked. A shim runs one command at a time and
adopts all its orphans. The end of its socket's input, which the daemon's death also is, ends the command.
"""

import ctypes
import marshal
import os
import re
import select
import signal
import socket
import struct
import sys
import time

assert sys.platform != "win32"

LENGTH = struct.Struct("!I")
EXIT_STATUS = struct.Struct("!iiiI")  # `launch.ExitStatus`, with the folder's length in place of the folder
FOLDER_FD = 199
LINGER_SEC, GRACE_SEC, KILL_SEC = 0.1, 2, 3
PR_SET_DUMPABLE, PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 4, 15, 36
LANDLOCK_CREATE, LANDLOCK_RESTRICT = 444, 446
FILTER_MODE, NEW_LISTENER, WAIT_KILLABLE, CONTINUE = 1, 0x8, 0x20, 1
NOTICE_RECEIVE, NOTICE_ANSWER, NOTICE_FLAGS, WAKE_ON_THIS_CORE = 0xC0502100, 0xC0182101, 0x40082104, 1
WRITING, QUIET, QUIET_SEC = b"w", b"q", 0.02
NOTICE = struct.Struct("QI4xi12x6Q")  # its number, the thread, the call and its arguments
OPENAT2, OPENS_TO_WRITE, O_PATH, AT_FDCWD, PATH_MAX = 437, 0o1103, 0o10000000, -100, 4096
LOG_STARTED, LOG_LOST, MAX_LOG_BYTES = b"+\0", b"?\0", 64 << 20
NO_FILES = (b"/dev/null", b"/dev/tty", b"/dev/fd/%d" % FOLDER_FD)
OWN_FILES = {b"/proc/self/": b"", b"/dev/fd/": b"fd/", b"/dev/stdout": b"fd/1", b"/dev/stderr": b"fd/2"}
NOTICE_ADD_FD, AND_ANSWER, O_EXCL, MFD_CLOEXEC = 0x40182103, 0x2, 0o200, 0x1
ANSWER = struct.Struct("i")
GO_ON = -1  # The daemon answers this, or the error number that the call is to end with.
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ)

type Seccomp = tuple[int, bytes, dict[int, list[tuple[int, int, bytes]]]]
"""What `linux.seccomp.gate_filter` returns."""
type ForGit = tuple[bytes, dict[int, tuple[bytes, int]]]
"""The paths for which the daemon acts in git's place, and each call's kind with the place of its flags."""

libc = ctypes.CDLL(None)


def adopt_orphans() -> int:
    """Returns a descriptor that is readable after a child has ended."""
    if sys.platform == "linux":
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # No command can trace this process or take its descriptors.
        libc.prctl(PR_SET_NAME, b"hawser-runner", 0, 0, 0)  # `pkill -9 python` is not meant for it.
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return reader


def shut_out_abstract_sockets() -> None:
    """They belong to the network, so a sandbox that shares the host's would reach its desktop and buses."""
    rules = libc.syscall(LANDLOCK_CREATE, struct.pack("QQQ", 0, 0, 1), ctypes.c_size_t(24), 0)
    if rules < 0 or libc.syscall(LANDLOCK_RESTRICT, rules, 0):
        sys.exit("Landlock refused to shut out abstract sockets")
    os.close(rules)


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
        records = b""
        memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
        try:
            if call == OPENAT2 and not struct.unpack("Q", os.pread(memory, 8, arguments[2]))[0] & OPENS_TO_WRITE:
                return b""
            for folder_at, path_at, kind in self._paths[call]:
                typed = os.pread(memory, PATH_MAX, arguments[path_at]).partition(b"\0")[0]
                if typed not in NO_FILES:
                    folder = ctypes.c_int(arguments[folder_at]).value if folder_at >= 0 else AT_FDCWD
                    path = resolve(thread, folder, typed, follow=kind in (b"w", b"f"))
                    if path.startswith(self._roots):
                        records += (b"n" if kind == b"f" else kind) + path + b"\0"
        finally:
            os.close(memory)
        return records


def resolve(thread: int, folder: int, typed: bytes, follow: bool) -> bytes:
    """Returns the real path that another process means, or nothing if its call is about to fail."""
    own = b"/proc/%d/" % thread
    for alias, meant in OWN_FILES.items():
        if typed.startswith(alias):
            typed = own + meant + typed[len(alias) :]
    start = own + (b"cwd" if folder == AT_FDCWD else b"fd/%d" % folder)
    parent, slash, name = typed.rstrip(b"/").rpartition(b"/")
    try:
        if slash:
            opened = os.open(parent + slash if typed.startswith(b"/") else start + slash + parent, O_PATH)
            try:
                path = os.readlink(b"/proc/self/fd/%d" % opened)
            finally:
                os.close(opened)
        else:
            path = os.readlink(start)
        path = path.rstrip(b"/") + b"/" + name
        return os.path.realpath(path) if name in (b"", b".", b"..") or (follow and os.path.islink(path)) else path
    except OSError:
        return b""


gate = Gate()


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


def descendants(spared: set[int]) -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        children.setdefault(process_status(name)[1], []).append(int(name))
    found = [os.getpid()]
    for pid in found:
        found += [child for child in children.pop(pid, ()) if child not in spared]
    return found[1:]


def send_signal(pids: list[int], number: int) -> int:
    reached = 0
    for pid in pids:
        try:
            os.kill(pid, number)
            reached += 1
        except OSError:
            continue
    return reached


def reap(ended: dict[int, int]) -> bool:
    """Notes the exit code of each child that has ended. Returns whether any child is left."""
    try:
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return True
            code = os.waitstatus_to_exitcode(status)
            ended[pid] = code if code >= 0 else 128 - code
    except ChildProcessError:
        return False


class ProcessTree:
    """A command and all that it started."""

    def __init__(self, pid: int, woken: int) -> None:
        self.pid = pid
        self.woken = woken
        self.ended: dict[int, int] = {}

    def wait(self, daemon: int) -> None:
        while self.pid not in self.ended and daemon not in (ready := gate.select([daemon, self.woken])):
            if ready:
                os.read(self.woken, 4096)
                reap(self.ended)

    def is_gone(self, seconds: float) -> bool:
        give_up = time.monotonic() + seconds
        while reap(self.ended) or send_signal([-self.pid], 0):
            if time.monotonic() > give_up:
                return False
            if gate.select([self.woken], 0.02):
                os.read(self.woken, 4096)
        return True

    def end(self) -> int:
        """Returns how many processes had to be signalled."""
        if self.is_gone(LINGER_SEC if self.pid in self.ended else 0):
            return 0
        told = send_signal(descendants(set()) or [-self.pid], signal.SIGTERM)
        gone = self.is_gone(GRACE_SEC)
        give_up = time.monotonic() + KILL_SEC
        while not gone and time.monotonic() < give_up:
            send_signal([-self.pid, *descendants(set())], signal.SIGKILL)
            gone = self.is_gone(0.02)
        return told


def run(request: bytes, streams: list[int], daemon: socket.socket, woken: int) -> bytes:
    argv, folder, environment, gated = marshal.loads(request)
    if gated:
        gate.begin(*gated, *streams[3:])
        del streams[3:]
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    copies = [(os.POSIX_SPAWN_DUP2, *each) for each in zip([*streams, writer], (0, 1, 2, FOLDER_FD), strict=True)]
    environment |= {"PWD": folder, "HAWSER_FOLDER": f"/dev/fd/{FOLDER_FD}"}
    os.environ["PATH"] = environment["PATH"]
    sign = -1
    try:
        os.chdir(folder)
        sign = 1
        pid = os.posix_spawnp(argv[0], argv, environment, file_actions=copies, setpgroup=0, setsigdef=SIGNALS)
    except OSError as error:
        os.close(reader)
        return EXIT_STATUS.pack(127, 0, sign * (error.errno or 1), 0)
    finally:
        os.chdir("/")
        for descriptor in (*streams, writer):
            os.close(descriptor)
    tree = ProcessTree(pid, woken)
    tree.wait(daemon.fileno())
    left = tree.end()
    with open(reader, "rb", buffering=0) as reported:
        last_folder = reported.read(8192) or b""
    return EXIT_STATUS.pack(tree.ended.get(pid, 137), left, 0, len(last_folder)) + last_folder


def serve_shim(daemon: socket.socket) -> None:
    woken = adopt_orphans()
    while True:
        header, streams, _, _ = socket.recv_fds(daemon, LENGTH.size, 5)
        if not header:
            return
        for stream in streams:
            os.set_inheritable(stream, False)
        with daemon.makefile("rb") as rest:  # Unlike MSG_WAITALL, this reads on after a signal.
            request = rest.read(LENGTH.unpack(header)[0])
        status = run(request, streams, daemon, woken)
        gate.end()
        daemon.sendall(status)


def main() -> None:
    if "--scoped" in sys.argv:
        shut_out_abstract_sockets()
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    daemon = socket.socket(fileno=0)
    woken = adopt_orphans()
    shims: set[int] = set()
    daemon.send(b"!")
    while True:
        if woken in select.select([0, woken], [], [])[0]:
            os.read(woken, 4096)
            ended: dict[int, int] = {}
            reap(ended)
            shims -= ended.keys()
            send_signal(descendants(shims), signal.SIGKILL)  # A shim that was killed leaves orphans.
            continue
        _, sockets, _, _ = socket.recv_fds(daemon, 1, 1)
        if not sockets:
            return
        pid = os.fork()
        if pid == 0:
            try:
                os.dup2(2, 0)
                os.set_inheritable(sockets[0], False)
                serve_shim(socket.socket(fileno=sockets[0]))
            finally:
                os._exit(0)
        shims.add(pid)
        os.close(sockets[0])


if __name__ == "__main__":
    main()
