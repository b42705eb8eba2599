"""A server's process, which never outlives its host."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

import psutil

from services.lib.runtime.reaper import Reaper
from services.lib.tools import Failed
from services.lib.upstreams.launch import Launch

GRACE_SEC = 0.75


class Process:
    def __init__(self, launch: Launch, cwd: str) -> None:
        name = launch.argv[0]
        if not os.path.isdir(cwd):
            raise Failed(f"Its folder {cwd} does not exist. Mend `cwd`")
        path = launch.env.get("PATH", os.defpath)
        program = shutil.which(os.path.join(cwd, name) if os.path.dirname(name) else name, path=path)
        if not program:
            raise Failed(f"The program {name!r} was not found. Give its full path as `command`, and the rest as `args`")
        argv = [os.path.abspath(program), *launch.argv[1:]]
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._reaper: Reaper | None = None
        try:
            if sys.platform == "win32":
                from asyncio.windows_utils import Popen  # Its pipes work with the event loop.

                self.popen = Popen(argv, cwd=cwd, env=launch.env, **pipes)
            else:
                self._reaper = Reaper(grace_sec=1)
                self.popen = subprocess.Popen(argv, cwd=cwd, env=launch.env, process_group=self._reaper.pid, **pipes)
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
        if self._reaper and sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._reaper.pid, signal.SIGKILL)
            self._reaper.dismiss()
