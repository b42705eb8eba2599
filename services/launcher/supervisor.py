"""Forks processes, starts again those that die, and leaves none behind."""

import mmap
import os
import select
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from services.launcher.crashes import record_crash
from services.lib.config.layers import ConfigError
from services.lib.runtime.backoff import Backoff
from services.lib.runtime.reaper import Reaper
from services.lib.secrets.redact import redact_text
from services.lib.tools import Failed

STOP_SEC = 5
ERROR_BYTES = 500
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class _Child:
    work: Callable[[], object]
    restart: bool
    pid: int = 0
    started: float = 0
    due: float = 0
    backoff: Backoff = field(default_factory=lambda: Backoff(first_sec=0.05, longest_sec=5, steady_sec=3))
    error: mmap.mmap = field(default_factory=lambda: mmap.mmap(-1, ERROR_BYTES))
    """The child leaves its error's last line in this shared memory, which works on a full disk too."""


class Supervisor:
    def __init__(self, private: Iterable[int] = ()) -> None:
        """Children close the descriptors in `private`."""
        self._children: dict[str, _Child] = {}
        self.stopping = False
        self.last_failed = ""
        """This child was the last to end by its own failure, and not by a signal."""
        self._reaper = Reaper(STOP_SEC)  # Every child joins its process group.
        self._wakeup_reader, wakeup_writer = os.pipe()
        self._private = (*private, self._reaper.fileno(), self._wakeup_reader, wakeup_writer)
        os.set_blocking(wakeup_writer, False)
        signal.set_wakeup_fd(wakeup_writer)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda *_: setattr(self, "stopping", True))

    def __contains__(self, name: str) -> bool:
        return name in self._children

    def start(self, name: str, work: Callable[[], object], *, restart: bool = True) -> None:
        self._children[name] = child = _Child(work, restart)
        self._fork(name, child)

    def poll(self, seconds: float) -> None:
        """Waits at most this long for a child to end or a restart to be due, and acts on it."""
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
        """Stops everything. Those named in `last` stop after the others, in that order."""
        self.stop(name for name in self._children if name not in last)
        for name in last:
            self.stop([name])
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._reaper.pid, signal.SIGKILL)
        self._reaper.dismiss()

    def _sleep(self, seconds: float) -> None:
        if select.select([self._wakeup_reader], [], [], max(seconds, 0))[0]:
            os.read(self._wakeup_reader, 4096)

    def _reap(self, child: _Child) -> int | None:
        pid, status = os.waitpid(child.pid, os.WNOHANG)
        if not pid:
            return None
        child.pid = 0
        return os.waitstatus_to_exitcode(status)

    def _plan_restart(self, name: str, child: _Child, code: int) -> None:
        if code > 0:
            self.last_failed = name
        if not child.restart:
            del self._children[name]
            return
        child.due = time.monotonic() + child.backoff.next_delay(time.monotonic() - child.started)
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        with suppress(OSError):
            print(f"hawser: {name} {how}.", file=sys.stderr)
        if code:
            record_crash(name, child.error[:].rstrip(b"\0").decode(errors="ignore") or f"It {how}.")

    def _fork(self, name: str, child: _Child) -> None:
        with suppress(OSError):
            sys.stdout.flush()
        child.error[:] = bytes(ERROR_BYTES)
        # Signals are held back until the child has its own handlers, or it would run the launcher's.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        if pid := os.fork():
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
            child.pid = pid
            child.started = time.monotonic()
            return
        code = 1
        try:
            self._become_child()
            child.work()
            sys.stdout.flush()
            code = 0
        except BaseException as error:
            expected = isinstance(error, Failed | ConfigError)
            line = str(error) if expected else f"{type(error).__name__}: {error}"
            child.error.write(redact_text(line).encode(errors="replace")[:ERROR_BYTES])
            print(f"hawser: {name}: {error}" if expected else traceback.format_exc().rstrip(), file=sys.stderr)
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
