"""Which processes of this home are running, whoever started them."""

import os
from contextlib import suppress

import psutil

from services.lib.config.home import home_dir

LAUNCHER = "launcher"


def _start_time(process: psutil.Process) -> str:
    """Tells a process from a later one with its id, and does not move when the clock is set."""
    return f"{process.create_time() - psutil.boot_time():.2f}" if psutil.LINUX else f"{process.create_time():.2f}"


def register(name: str) -> None:
    folder = home_dir() / "run" / "processes"
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):  # A full disk must not keep a worker from starting.
        (folder / f"{name}@{os.getpid()}@{_start_time(psutil.Process())}").touch()


def running() -> list[tuple[str, psutil.Process]]:
    found = []
    for path in sorted((home_dir() / "run" / "processes").glob("*@*@*")):
        name, pid, started = path.name.split("@")
        with suppress(psutil.Error):
            process = psutil.Process(int(pid))
            if _start_time(process) == started and process.status() != psutil.STATUS_ZOMBIE:
                found.append((name, process))
                continue
        path.unlink(missing_ok=True)
    return found
