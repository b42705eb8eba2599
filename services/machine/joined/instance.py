"""The one daemon of a home: its locks, its pid file, and what it says of itself.

Two processes make it: the keeper, which `hawser agent-shell` becomes, and under it the daemon proper.
They may be of different versions, so the state file and the exit codes only ever grow.
"""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from services.lib.config.home import home_dir, write_private

KEEPER, DAEMON = "agent-shell", "agent-shell-daemon"
EXIT_FOR_GOOD = 3
EXIT_TO_UPDATE = 75
STOP_SEC = 20


def run_file(name: str) -> Path:
    return home_dir() / "run" / name


def log_path() -> Path:
    return home_dir() / "logs" / f"{KEEPER}.log"


def lock_of(name: str) -> FileLock:
    return FileLock(run_file(f"{name}.lock"))


def _is_held(name: str) -> bool:
    try:
        with lock_of(name).acquire(blocking=False):
            return False
    except Timeout:
        return True


def keeper_pid() -> int | None:
    """The lock vouches for the pid file, which a crash leaves behind."""
    with suppress(FileNotFoundError):
        if _is_held(KEEPER):
            return int(run_file(f"{KEEPER}.pid").read_text())
    return None


def write_state(**state: Any) -> None:
    with suppress(OSError):  # A full disk must not take the link down.
        write_private(run_file(f"{KEEPER}.json"), json.dumps(state).encode())


def read_state() -> dict[str, Any]:
    try:
        return dict(json.loads(run_file(f"{KEEPER}.json").read_bytes()))
    except OSError:
        return {}


def stop() -> bool:
    """False if none was running."""
    import psutil

    if pid := keeper_pid():
        with suppress(psutil.NoSuchProcess):
            psutil.Process(pid).terminate()
    give_up = time.monotonic() + STOP_SEC
    while _is_held(KEEPER) or _is_held(DAEMON):
        if time.monotonic() > give_up:
            raise TimeoutError(f"The daemon (pid {pid}) is still running. See {log_path()}.")
        time.sleep(0.02)
    return bool(pid)
