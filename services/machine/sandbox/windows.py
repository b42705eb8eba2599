"""Commands on Windows. Each runs in a job object, which ends all its processes when the last handle closes."""

import asyncio
import ctypes
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass
from errno import ENOENT
from pathlib import Path
from typing import IO

import psutil

from services.machine.sandbox.environment import owners_environment
from services.machine.sandbox.launch import ExitStatus, Launch

assert sys.platform == "win32"

EXTENDED_LIMITS, KILL_ON_CLOSE, SUSPENDED, SET_QUOTA_AND_TERMINATE = 9, 0x2000, 0x4, 0x101
POLL_SEC = 0.02

kernel = ctypes.WinDLL("kernel32", use_last_error=True)
kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = ctypes.c_void_p


def _job_for(pid: int) -> ctypes.c_void_p:
    job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
    process = ctypes.c_void_p(kernel.OpenProcess(SET_QUOTA_AND_TERMINATE, False, pid))
    limits = struct.pack("16xI124x", KILL_ON_CLOSE)
    limited = kernel.SetInformationJobObject(job, EXTENDED_LIMITS, limits, len(limits))
    joined = limited and kernel.AssignProcessToJobObject(job, process)
    kernel.CloseHandle(process)
    if not joined:
        kernel.CloseHandle(job)
        raise ctypes.WinError(ctypes.get_last_error())
    return job


async def open_unconfined() -> WindowsExecutor:
    return WindowsExecutor(owners_environment())


@dataclass
class WindowsExecutor:
    environment: dict[str, str]
    is_usable = True

    def close(self) -> None:
        """Nothing stays up between commands."""

    async def run(self, launch: Launch) -> ExitStatus:
        if not os.path.isdir(launch.folder):
            return ExitStatus(127, errno=-ENOENT)
        program = shutil.which(launch.argv[0], path=self.environment["PATH"]) or launch.argv[0]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            report = Path(scratch, "folder")
            report.touch()
            try:
                process = subprocess.Popen(
                    [program, *launch.argv[1:]],
                    cwd=launch.folder,
                    env=self.environment | launch.variables | {"HAWSER_FOLDER": str(report)},
                    stdin=subprocess.DEVNULL if launch.stdin is None else launch.stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    creationflags=SUSPENDED | subprocess.CREATE_NO_WINDOW,
                )
            except OSError as error:
                return ExitStatus(127, errno=error.errno or ENOENT)
            await _wait_for(process, launch)
            code = 137 if launch.stop.is_set() else process.returncode
            return ExitStatus(code, folder=os.fsdecode(report.read_bytes()))


async def _wait_for(process: subprocess.Popen[bytes], launch: Launch) -> None:
    loop = asyncio.get_running_loop()

    async def deliver(stream: int, chunk: bytes) -> None:
        launch.on_output(stream, chunk)

    def forward(stream: int, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                asyncio.run_coroutine_threadsafe(deliver(stream, chunk), loop).result()

    try:
        job = _job_for(process.pid)
    except OSError:
        process.kill()
        raise
    pipes = enumerate((process.stdout, process.stderr))
    readers = [threading.Thread(target=forward, args=each, daemon=True) for each in pipes]
    try:
        for reader in readers:
            reader.start()
        psutil.Process(process.pid).resume()
        while process.poll() is None and not launch.stop.is_set():
            await asyncio.sleep(POLL_SEC)
    finally:
        kernel.CloseHandle(job)
    while any(reader.is_alive() for reader in readers):
        await asyncio.sleep(POLL_SEC)
