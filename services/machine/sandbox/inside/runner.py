"""Starts commands for the daemon, and sees to it that none outlives its call.

Each byte on standard input brings a socket, for which a shim process is forked. A shim runs one command at a time and
adopts all its orphans. The end of its socket's input, which the daemon's death also is, ends the command.
"""

import ctypes
import marshal
import os
import select
import signal
import socket
import struct
import sys
import time

assert sys.platform != "win32"

if __package__:
    from services.machine.sandbox.inside.gate import FOLDER_FD, Gate, libc, process_status
else:  # In a sandbox there is only this folder.
    sys.path.append(os.path.dirname(__file__))
    from gate import FOLDER_FD, Gate, libc, process_status  # type: ignore[import-not-found, no-redef]

LENGTH = struct.Struct("!I")
EXIT_STATUS = struct.Struct("!iiiI")  # `launch.ExitStatus`, with the folder's length in place of the folder
LINGER_SEC, GRACE_SEC, KILL_SEC = 0.1, 2, 3
PR_SET_DUMPABLE, PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 4, 15, 36
LANDLOCK_CREATE, LANDLOCK_RESTRICT = 444, 446
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ)

gate = Gate()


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
