"""The daemon's end of `inside/runner.py`, which stays up so that a command costs only its own start."""
# ruff: noqa: E402

import asyncio
import marshal
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

assert sys.platform != "win32"

from services.lib.tools import Failed, NotStarted
from services.machine.sandbox.environment import owners_environment
from services.machine.sandbox.inside.runner import EXIT_STATUS, LENGTH
from services.machine.sandbox.launch import BARE_PYTHON, INSIDE, ExitStatus, Launch

RUNNER_ARGV = (*BARE_PYTHON, str(INSIDE / "runner.py"))
START_SEC = 30
STOP_SEC = 7
IDLE_SHIMS = 2
SPARE_SEC = 5
CHUNK = 1 << 16


async def open_unconfined() -> RunnerClient:
    return await RunnerClient(RUNNER_ARGV, owners_environment()).ready()


class RunnerClient:
    def __init__(self, argv: Sequence[str], environment: dict[str, str], pass_fds: Sequence[int] = ()) -> None:
        self._environment = environment
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                argv,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                env={"LC_ALL": "C.UTF-8"},
                pass_fds=pass_fds,
                start_new_session=True,
            )
        self._control.setblocking(False)
        self._idle: list[socket.socket] = []
        self._trimming: asyncio.TimerHandle | None = None
        self._closed = False

    async def ready(self) -> RunnerClient:
        try:
            with suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(START_SEC):
                    if await asyncio.get_running_loop().sock_recv(self._control, 1):
                        return self
            self._process.kill()
            output = (await asyncio.to_thread(self._process.communicate))[1].decode(errors="replace")
            raise NotStarted(output.strip()[-400:] or "it did not answer")
        except BaseException:
            self.close()
            raise

    @property
    def is_usable(self) -> bool:
        return not self._closed and self._process.poll() is None

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            for each in (self._control, *self._idle):
                each.close()
            self._idle.clear()
            self._process.kill()
            threading.Thread(target=self._process.wait, daemon=True).start()

    async def run(self, launch: Launch) -> ExitStatus:
        if launch.stop.is_set():  # It was stopped while the sandbox was being made ready.
            return ExitStatus(137)
        loop = asyncio.get_running_loop()
        shim = self._take_shim()
        readers, writers = zip(os.pipe(), os.pipe(), strict=True)
        for stream, reader in enumerate(readers):
            os.set_blocking(reader, False)
            loop.add_reader(reader, _forward, reader, stream, launch)
        stopping = loop.create_task(self._stop_when_told(shim, launch))
        reusable = False
        try:
            await _send(shim, launch, self._environment, writers)
            status = await _receive(shim)
            reusable = not (launch.stop.is_set() or status.left_behind or self._closed)
            return status
        except ConnectionError:
            return ExitStatus(137)
        finally:
            stopping.cancel()
            launch.writes.close()
            for stream, reader in enumerate(readers):
                for _ in range(16):  # A pipe holds at most this many chunks.
                    if not _forward(reader, stream, launch):
                        break
                loop.remove_reader(reader)
                os.close(reader)
            if reusable:
                self._put_back(shim)
            else:
                shim.close()

    def _take_shim(self) -> socket.socket:
        while self._idle:
            shim = self._idle.pop()
            try:
                shim.recv(1)
            except BlockingIOError:
                return shim
            shim.close()  # Another command killed it.
        shim, theirs = socket.socketpair()
        with theirs:
            try:
                socket.send_fds(self._control, [b"!"], [theirs.fileno()])
            except OSError as error:
                shim.close()
                raise Failed(f"The command was not started ({error.strerror}). Send it again.") from None
        shim.setblocking(False)
        return shim

    def _put_back(self, shim: socket.socket) -> None:
        self._idle.append(shim)
        if len(self._idle) > IDLE_SHIMS and not self._trimming:
            self._trimming = asyncio.get_running_loop().call_later(SPARE_SEC, self._trim)

    def _trim(self) -> None:
        self._trimming = None
        while len(self._idle) > IDLE_SHIMS:
            self._idle.pop(0).close()

    async def _stop_when_told(self, shim: socket.socket, launch: Launch) -> None:
        await launch.stop.wait()
        with suppress(OSError):
            shim.shutdown(socket.SHUT_WR)
            await asyncio.sleep(STOP_SEC)
            self.close()  # The command has frozen its shim.
            shim.shutdown(socket.SHUT_RD)


def _forward(reader: int, stream: int, launch: Launch) -> bool:
    try:
        chunk = os.read(reader, CHUNK)
    except BlockingIOError:
        return False
    if chunk:
        launch.on_output(stream, chunk)
    else:
        asyncio.get_running_loop().remove_reader(reader)
    return bool(chunk)


async def _send(shim: socket.socket, launch: Launch, environment: dict[str, str], outputs: Sequence[int]) -> None:
    stdin = os.open(os.devnull, os.O_RDONLY) if launch.stdin is None else os.dup(launch.stdin)
    try:
        gate = launch.gate
        gated = (gate.seccomp, gate.roots, gate.for_git) if gate else None
        for_gate = [each for each in (launch.writes.open(), gate.socket) if each is not None] if gate else []
        request = marshal.dumps((launch.argv, launch.folder, environment | launch.variables, gated))
        request = LENGTH.pack(len(request)) + request
        sent = socket.send_fds(shim, [request], [stdin, *outputs, *for_gate])
    finally:
        for descriptor in (stdin, *outputs):
            os.close(descriptor)
    if sent < len(request):
        await asyncio.get_running_loop().sock_sendall(shim, request[sent:])


async def _receive(shim: socket.socket) -> ExitStatus:
    answer = b""
    while len(answer) < EXIT_STATUS.size or len(answer) < EXIT_STATUS.size + EXIT_STATUS.unpack_from(answer)[3]:
        more = await asyncio.get_running_loop().sock_recv(shim, CHUNK)
        if not more:
            raise ConnectionResetError
        answer += more
    code, left_behind, errno, _ = EXIT_STATUS.unpack_from(answer)
    return ExitStatus(code, left_behind, errno, os.fsdecode(answer[EXIT_STATUS.size :]))
