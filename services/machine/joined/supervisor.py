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
from services.lib.releases.installed import InstalledReleases, is_newer
from services.lib.runtime.backoff import Backoff
from services.machine.joined import instance

TRIAL_SEC = 60
END_SEC = 8


def supervise(flags: list[str]) -> int:
    lock = instance.lock_of(instance.SUPERVISOR)
    try:
        lock.acquire(timeout=0.3)  # Whoever only looks holds it for an instant.
    except Timeout:
        raise instance.already_running() from None
    try:
        write_private(instance.run_file("pid"), str(os.getpid()).encode())
        for name in ("SIGTERM", "SIGHUP"):
            if number := getattr(signal, name, None):
                signal.signal(number, lambda *_: sys.exit(0))
        return _run_until_done(flags)
    finally:
        instance.run_file("pid").unlink(missing_ok=True)
        lock.release()


def _run_until_done(flags: list[str]) -> int:
    releases = InstalledReleases(home_dir())
    backoff = Backoff(first_sec=0.4, longest_sec=30, steady_sec=60)
    trial = ""
    while True:
        began = time.monotonic()
        code = _run(releases, trial, flags)
        if code is None:
            _log(f"Release {trial} did not connect, so the one before it runs again.")
            releases.reject(trial)
            trial = ""
        elif code == instance.EXIT_TO_UPDATE:
            trial = instance.read_state().get("staged", "")
        elif code in (0, instance.EXIT_FATAL):
            return int(bool(code))
        else:
            trial = ""
            _log(f"The daemon ended with code {code}, and starts again.")
            time.sleep(backoff.next_delay(time.monotonic() - began))


def _newest(releases: InstalledReleases) -> str:
    """Names the installed release, unless this very program is newer, as after an upgrade by hand."""
    name = releases.current()
    return name if name and not is_newer(version("hawser-bridge"), name) else ""


def _run(releases: InstalledReleases, trial: str, flags: list[str]) -> int | None:
    """Returns the daemon's exit code, or None if it failed its trial."""
    python = releases.python(trial or _newest(releases)) or sys.executable
    instance.run_file("json").unlink(missing_ok=True)
    # The daemon stops when this pipe closes, so it never outlives its supervisor. A Reaper would not do on Windows.
    daemon = subprocess.Popen([python, "-P", "-m", "services.cli.join.daemon", *flags], stdin=subprocess.PIPE)
    try:
        if trial:
            give_up = time.monotonic() + TRIAL_SEC
            while not instance.read_state().get("has_connected"):
                if daemon.poll() is not None or time.monotonic() > give_up:
                    return None
                time.sleep(0.05)
            _adopt(releases, trial)
        return daemon.wait()
    finally:
        try:
            daemon.communicate(timeout=END_SEC)
        except subprocess.TimeoutExpired:
            daemon.kill()
            daemon.wait()


def _adopt(releases: InstalledReleases, name: str) -> None:
    with suppress(OSError):  # On a full disk it runs all the same, and is tried again at the next start.
        releases.keep_only(name, releases.current(), os.path.basename(sys.prefix))
        releases.adopt(name)
        if releases.has_command():
            releases.link_command(name)
    _log(f"Release {name} is running.")


def _log(message: str) -> None:
    line = {"time": round(time.time(), 3), "level": "warning", "from": __name__, "message": message}
    with suppress(OSError), instance.log_path().open("a") as log:
        print(json.dumps(line), file=log)
    print(f"{instance.SUPERVISOR}: {message}", file=sys.stderr)
