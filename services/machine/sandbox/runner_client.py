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
from services.machine.sandbox.inside.runner import ENDING, LENGTH
from services.machine.sandbox.launch import Ending, Launch

START_SEC = 30
STOP_SEC = 7
KEPT_KEEPERS = 2
SPARE_SEC = 5
CHUNK = 1 << 16


class Resident:
    def __init__(self, argv: Sequence[str], pass_fds: Sequence[int] = ()) -> None:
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

    async def ready(self) -> None:
        try:
            with suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(START_SEC):
                    if await asyncio.get_running_loop().sock_recv(self._control, 1):
                        return
            self._process.kill()
            said = (await asyncio.to_thread(self._process.communicate))[1].decode(errors="replace")
            raise NotStarted(said.strip()[-400:] or "it did not answer")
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

    async def run(self, launch: Launch, environment: dict[str, str]) -> Ending:
        if launch.stop.is_set():  # while the sandbox was being made ready
            return Ending(137)
        loop, keeper = asyncio.get_running_loop(), self._keeper()
        pipes = [os.pipe(), os.pipe()]
        for stream, (reader, _) in enumerate(pipes):
            os.set_blocking(reader, False)
            loop.add_reader(reader, _forward, reader, stream, launch)
        stopping, reusable = loop.create_task(self._stop_when_told(keeper, launch)), False
        try:
            await _send(keeper, launch, environment, [writer for _, writer in pipes])
            ending = await _receive(keeper)
            reusable = not (launch.stop.is_set() or launch.gate or ending.left_behind or self._closed)
            return ending
        except ConnectionError:
            return Ending(137)
        finally:
            stopping.cancel()
            for stream, (reader, _) in enumerate(pipes):
                for _ in range(16):  # A pipe holds at most this many chunks.
                    if not _forward(reader, stream, launch):
                        break
                loop.remove_reader(reader)
                os.close(reader)
            if reusable:
                self._put_back(keeper)
            else:
                keeper.close()

    def _keeper(self) -> socket.socket:
        while self._idle:
            keeper = self._idle.pop()
            try:
                keeper.recv(1)
            except BlockingIOError:
                return keeper
            keeper.close()  # Another command killed it.
        keeper, theirs = socket.socketpair()
        with theirs:
            try:
                socket.send_fds(self._control, [b"!"], [theirs.fileno()])
            except OSError as error:
                keeper.close()
                raise Failed(f"The command was not started ({error.strerror}). Send it again.") from None
        keeper.setblocking(False)
        return keeper

    def _put_back(self, keeper: socket.socket) -> None:
        self._idle.append(keeper)
        if len(self._idle) > KEPT_KEEPERS and not self._trimming:
            self._trimming = asyncio.get_running_loop().call_later(SPARE_SEC, self._trim)

    def _trim(self) -> None:
        self._trimming = None
        while len(self._idle) > KEPT_KEEPERS:
            self._idle.pop(0).close()

    async def _stop_when_told(self, keeper: socket.socket, launch: Launch) -> None:
        await launch.stop.wait()
        with suppress(OSError):
            keeper.shutdown(socket.SHUT_WR)
            await asyncio.sleep(STOP_SEC)
            self.close()  # The command has frozen its keeper.
            keeper.shutdown(socket.SHUT_RD)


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


async def _send(keeper: socket.socket, launch: Launch, environment: dict[str, str], outputs: list[int]) -> None:
    stdin = os.open(os.devnull, os.O_RDONLY) if launch.stdin is None else os.dup(launch.stdin)
    try:
        gate = launch.gate
        seccomp = gate.seccomp if gate else None
        request = marshal.dumps((launch.argv, launch.folder, environment | launch.variables, seccomp))
        request = LENGTH.pack(len(request)) + request
        sent = socket.send_fds(keeper, [request], [stdin, *outputs, *([gate.socket] if gate else [])])
    finally:
        for descriptor in (stdin, *outputs):
            os.close(descriptor)
    if sent < len(request):
        await asyncio.get_running_loop().sock_sendall(keeper, request[sent:])


async def _receive(keeper: socket.socket) -> Ending:
    answer = b""
    while len(answer) < ENDING.size or len(answer) < ENDING.size + ENDING.unpack_from(answer)[3]:
        if not (more := await asyncio.get_running_loop().sock_recv(keeper, CHUNK)):
            raise ConnectionResetError
        answer += more
    code, left_behind, errno, _ = ENDING.unpack_from(answer)
    return Ending(code, left_behind, errno, os.fsdecode(answer[ENDING.size :]))
