"""A server's process, which never outlives its host."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

from services.lib.tools import Failed
from services.lib.upstreams.launch import Launch

GRACE_SEC = 0.75

# Leads the server's process group, and ends it once its host is gone, even by kill -9.
_REAPER = "trap '' TERM HUP INT; read _; kill -TERM 0; kill -CONT 0; sleep 1; kill -KILL 0"


class Process:
    def __init__(self, launch: Launch, cwd: str) -> None:
        name, pipe, quiet = launch.argv[0], subprocess.PIPE, subprocess.DEVNULL
        if not os.path.isdir(cwd):
            raise Failed(f"Its folder {cwd} does not exist. Mend `cwd`")
        path = launch.env.get("PATH", os.defpath)
        if not (program := shutil.which(os.path.join(cwd, name) if os.path.dirname(name) else name, path=path)):
            raise Failed(f"The program {name!r} was not found. Give its full path as `command`, and the rest as `args`")
        argv = [os.path.abspath(program), *launch.argv[1:]]
        self._reaper: subprocess.Popen[bytes] | None = None
        try:
            if sys.platform == "win32":
                from asyncio.windows_utils import Popen  # Its pipes work with the event loop.

                self.popen = Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd, env=launch.env)
            else:
                self._reaper = subprocess.Popen(
                    ["/bin/sh", "-c", _REAPER], stdin=pipe, stdout=quiet, stderr=quiet, process_group=0
                )
                self.popen = subprocess.Popen(
                    argv, stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd, env=launch.env, process_group=self._reaper.pid
                )
        except (OSError, ValueError) as error:
            self._end_group()
            raise Failed(f"The program {name!r} can't be started: {error}") from None
        loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[int] = loop.create_future()
        threading.Thread(target=self._wait, args=(loop,), daemon=True).start()

    def _wait(self, loop: asyncio.AbstractEventLoop) -> None:
        code = self.popen.wait()
        with suppress(RuntimeError):  # The loop is closed.
            loop.call_soon_threadsafe(self.ended.set_result, code)

    def descendants(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return [] if self.ended.done() else psutil.Process(self.popen.pid).children(recursive=True)
        return []

    async def stop(self, descendants: list[psutil.Process]) -> None:
        """Call it after closing stdin, which is a server's cue to end. `descendants` may have left its group."""
        try:
            await asyncio.wait([self.ended], timeout=GRACE_SEC)
            if self._reaper and sys.platform != "win32":
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._reaper.pid, signal.SIGTERM)
            await asyncio.wait([self.ended], timeout=GRACE_SEC)
        finally:
            self.popen.kill()
            self._end_group()
            for process in descendants:
                with suppress(psutil.Error):
                    process.kill()

    def _end_group(self) -> None:
        if self._reaper and self._reaper.stdin and sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._reaper.pid, signal.SIGKILL)
            self._reaper.stdin.close()
            self._reaper.wait()
