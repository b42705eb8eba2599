"""The one daemon of a home: its locks, its pid file, and what it says of itself.

Two processes make it: the supervisor, which `hawser agent-shell` becomes, and under it the daemon proper.
They may be of different versions, so the state file and the exit codes only ever grow.
"""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
lazy import psutil

from services.lib.config.home import home_dir, write_private

SUPERVISOR = "agent-shell"
DAEMON = "agent-shell-daemon"
EXIT_FATAL = 3
EXIT_TO_UPDATE = 75
STOP_SEC = 20


def run_file(suffix: str, name: str = SUPERVISOR) -> Path:
    return home_dir() / "run" / f"{name}.{suffix}"


def log_path() -> Path:
    return home_dir() / "logs" / f"{SUPERVISOR}.log"


def lock_of(name: str) -> FileLock:
    return FileLock(run_file("lock", name))


def _is_held(name: str) -> bool:
    try:
        with lock_of(name).acquire(blocking=False):
            return False
    except Timeout:
        return True


def supervisor_pid() -> int | None:
    """The lock vouches for the pid file, which a crash leaves behind."""
    with suppress(FileNotFoundError):
        if _is_held(SUPERVISOR):
            return int(run_file("pid").read_text())
    return None


def already_running() -> OSError:
    return OSError(f"The daemon is running already (pid {supervisor_pid()}). `hawser agent-shell-stop` ends it.")


def write_state(**state: Any) -> None:
    with suppress(OSError):  # A full disk must not take the daemon down.
        write_private(run_file("json"), json.dumps(state).encode())


def read_state() -> dict[str, Any]:
    try:
        return dict(json.loads(run_file("json").read_bytes()))
    except OSError:
        return {}


def stop() -> bool:
    """Stops the daemon, and returns whether one was running."""
    if pid := supervisor_pid():
        with suppress(psutil.NoSuchProcess):
            psutil.Process(pid).terminate()
    give_up = time.monotonic() + STOP_SEC
    while _is_held(SUPERVISOR) or _is_held(DAEMON):
        if time.monotonic() > give_up:
            raise TimeoutError(f"The daemon (pid {pid}) is still running. See {log_path()}.")
        time.sleep(0.02)
    return bool(pid)
