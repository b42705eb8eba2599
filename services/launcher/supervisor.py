"""Forks processes, starts again those that die, and leaves none behind."""

import os
import select
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from services.lib.config.layers import ConfigError
from services.lib.tools import Failed

FIRST_DELAY_SEC = 0.05
LONGEST_DELAY_SEC = 5
STEADY_SEC = 3
"""A process that lived this long is started again at once."""
STOP_SEC = 5

# Leads the children's process group, and ends it once the launcher is gone, even by kill -9.
_REAPER = f"trap '' TERM HUP; read _; kill -TERM 0; kill -CONT 0; sleep {STOP_SEC}; kill -KILL 0"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class _Child:
    work: Callable[[], object]
    restart: bool
    pid: int = 0
    started: float = 0
    delay: float = 0
    due: float = 0


class Supervisor:
    def __init__(self, private: Iterable[int] = ()) -> None:
        """Children close the descriptors in `private`."""
        self._children: dict[str, _Child] = {}
        self.stopping = False
        self.gave_up = ""
        """The last child that ended by its own failure, and not by a signal."""
        lifeline_end, lifeline = os.pipe()
        quiet = subprocess.DEVNULL
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", _REAPER], stdin=lifeline_end, stdout=quiet, stderr=quiet, process_group=0
        )
        os.close(lifeline_end)
        self._alarm, ring = os.pipe()
        self._private = (*private, lifeline, self._alarm, ring)
        os.set_blocking(ring, False)
        signal.set_wakeup_fd(ring)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda *_: setattr(self, "stopping", True))

    def __contains__(self, name: str) -> bool:
        return name in self._children

    def start(self, name: str, work: Callable[[], object], *, restart: bool = True) -> None:
        self._children[name] = child = _Child(work, restart)
        self._fork(name, child)

    def tend(self, seconds: float) -> None:
        """Waits for news, at most this long, and acts on it."""
        due = [child.due - time.monotonic() for child in self._children.values() if not child.pid]
        self._sleep(min([seconds, *due]))
        for name, child in list(self._children.items()):
            if child.pid and (code := self._reap(child)) is not None:
                self._plan_restart(name, child, code)
            elif not child.pid and child.due <= time.monotonic() and not self.stopping:
                self._fork(name, child)

    def stop(self, names: Iterable[str]) -> None:
        children = [self._children.pop(name) for name in list(names) if name in self._children]
        for number in (signal.SIGTERM, signal.SIGKILL):
            for child in children:
                if child.pid:
                    os.kill(child.pid, number)
                    os.kill(child.pid, signal.SIGCONT)
            give_up = time.monotonic() + STOP_SEC
            while [each for each in children if each.pid and self._reap(each) is None] and time.monotonic() < give_up:
                self._sleep(0.1)

    def close(self, last: Iterable[str]) -> None:
        """Stops everything; those named `last` after the others, in that order."""
        self.stop(name for name in self._children if name not in last)
        for name in last:
            self.stop([name])
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._reaper.pid, signal.SIGKILL)
        self._reaper.wait()

    def _sleep(self, seconds: float) -> None:
        if select.select([self._alarm], [], [], max(seconds, 0))[0]:
            os.read(self._alarm, 4096)

    def _reap(self, child: _Child) -> int | None:
        pid, status = os.waitpid(child.pid, os.WNOHANG)
        if not pid:
            return None
        child.pid = 0
        return os.waitstatus_to_exitcode(status)

    def _plan_restart(self, name: str, child: _Child, code: int) -> None:
        self.gave_up = name if code > 0 else self.gave_up
        if not child.restart:
            del self._children[name]
            return
        steady = time.monotonic() - child.started > STEADY_SEC
        child.delay = 0 if steady else min(max(2 * child.delay, FIRST_DELAY_SEC), LONGEST_DELAY_SEC)
        child.due = time.monotonic() + child.delay
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        with suppress(OSError):
            print(f"hawser: {name} {how}.", file=sys.stderr)

    def _fork(self, name: str, child: _Child) -> None:
        with suppress(OSError):
            sys.stdout.flush()
        # Held back until the child has its own handlers, or it would run the launcher's.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        if pid := os.fork():
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
            child.pid, child.started = pid, time.monotonic()
            return
        code = 1
        try:
            self._become_child()
            child.work()
            sys.stdout.flush()
            code = 0
        except (Failed, ConfigError) as error:
            print(f"hawser: {name}: {error}", file=sys.stderr)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)

    def _become_child(self) -> None:
        os.setpgid(0, self._reaper.pid)
        signal.set_wakeup_fd(-1)
        for number in (*_STOP_SIGNALS, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        for descriptor in (*self._private, nothing):
            os.close(descriptor)
