"""Ports, programs and waiting."""

import asyncio
import inspect
import os
import random
import shutil
import socket
import tempfile
import time
from pathlib import Path

import pytest
from filelock import FileLock, Timeout

_held_ports = []


def free_port():
    """A port that no other test takes while this process lives. It is below those that outgoing connections get."""
    folder = Path(tempfile.gettempdir(), f"hawser-test-ports-{os.getuid()}")
    folder.mkdir(exist_ok=True)
    while True:
        port = random.SystemRandom().randrange(12_000, 32_000)
        lock = FileLock(folder / str(port), thread_local=False)
        try:
            lock.acquire(blocking=False)
            socket.create_server(("127.0.0.1", port)).close()
        except Timeout, OSError:
            continue
        _held_ports.append(lock)
        return port


def need(program):
    """The program's path. Without it the test is skipped, by that name."""
    return shutil.which(program) or pytest.skip(f"needs {program}")


def wait_until(check, seconds=30, explain=lambda: ""):
    """The first true value of `check()`."""
    give_up = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < give_up, f"still not true after {seconds} s\n{explain()}"
        time.sleep(0.02)
    return value


async def eventually(check, seconds=30):
    """`wait_until` for async tests; `check` may be async too."""
    async with asyncio.timeout(seconds):
        while True:
            value = check()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.02)
