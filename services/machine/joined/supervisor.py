"""Runs the daemon: again after a crash, on a new release once it is installed, and on the old one if that fails."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.metadata import version

from filelock import Timeout

from services.lib.config.home import home_dir, write_private
from services.lib.releases.installed import Shelf, is_newer
from services.machine.joined.instance import (
    EXIT_FOR_GOOD,
    EXIT_TO_UPDATE,
    KEEPER,
    keeper_pid,
    lock_of,
    log_path,
    read_state,
    run_file,
)

TRIAL_SEC = 60
END_SEC = 8
LONGEST_PAUSE_SEC = 30


def keep(flags: list[str]) -> int:
    lock, pid_file = lock_of(KEEPER), run_file(f"{KEEPER}.pid")
    try:
        lock.acquire(timeout=0.3)  # Whoever only looks holds it for an instant.
    except Timeout:
        raise OSError(
            f"The daemon is running already (pid {keeper_pid()}). `hawser agent-shell-stop` ends it."
        ) from None
    try:
        write_private(pid_file, str(os.getpid()).encode())
        for name in ("SIGTERM", "SIGHUP"):
            if number := getattr(signal, name, None):
                signal.signal(number, lambda *_: sys.exit(0))
        return _keep(flags)
    finally:
        pid_file.unlink(missing_ok=True)
        lock.release()


def _keep(flags: list[str]) -> int:
    shelf, trial, pause = Shelf(home_dir()), "", 0.2
    while True:
        began = time.monotonic()
        code = _run(shelf, trial, flags)
        if code is None:
            _log(f"Release {trial} did not connect, so the one before it runs again.")
            shelf.reject(trial)
            trial = ""
        elif code == EXIT_TO_UPDATE:
            trial = read_state().get("staged", "")
        elif code in (0, EXIT_FOR_GOOD):
            return int(bool(code))
        else:
            trial, pause = "", 0.2 if time.monotonic() - began > 60 else min(pause * 2, LONGEST_PAUSE_SEC)
            _log(f"The daemon ended with code {code}, and starts again.")
            time.sleep(pause)


def _newest(shelf: Shelf) -> str:
    """Empty where this very program is newer, as after an upgrade by hand, or where nothing was ever installed."""
    name = shelf.current()
    return name if name and not is_newer(version("hawser-bridge"), name) else ""


def _run(shelf: Shelf, trial: str, flags: list[str]) -> int | None:
    """The daemon's exit code, or None if it failed its trial."""
    python = shelf.python(trial or _newest(shelf)) or sys.executable
    run_file(f"{KEEPER}.json").unlink(missing_ok=True)
    # The daemon stops when this pipe closes, so it never outlives its keeper.
    daemon = subprocess.Popen([python, "-P", "-m", "services.machine.joined.daemon", *flags], stdin=subprocess.PIPE)
    try:
        if trial:
            give_up = time.monotonic() + TRIAL_SEC
            while not read_state().get("has_connected"):
                if daemon.poll() is not None or time.monotonic() > give_up:
                    return None
                time.sleep(0.05)
            _adopt(shelf, trial)
        return daemon.wait()
    finally:
        try:
            daemon.communicate(timeout=END_SEC)
        except subprocess.TimeoutExpired:
            daemon.kill()
            daemon.wait()


def _adopt(shelf: Shelf, name: str) -> None:
    with suppress(OSError):  # On a full disk it runs all the same, and is tried again at the next start.
        shelf.keep_only(name, shelf.current(), os.path.basename(sys.prefix))
        shelf.adopt(name)
        if shelf.has_command():
            shelf.link_command(name)
    _log(f"Release {name} is running.")


def _log(message: str) -> None:
    line = {"time": round(time.time(), 3), "level": "warning", "from": __name__, "message": message}
    with suppress(OSError), log_path().open("a") as log:
        print(json.dumps(line), file=log)
    print(f"{KEEPER}: {message}", file=sys.stderr)
