"""One run of the command that `hawser work` was given."""

import codecs
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO

from bus_schema.board import MAX_TEXT_BYTES
from services.lib.runtime.reaper import Reaper
from services.lib.runtime.text import visible

CUT = f"\n[The output was cut at {MAX_TEXT_BYTES >> 20} MiB.]\n"
STDERR_KEPT = 1000
LAST_OUTPUT_SEC = 3
"""Reading goes on this long after the exit, where a process left behind holds the pipes open."""
STOP_SEC = 3


class Command:
    """Calls `on_update` whenever there is more output, and when it has ended."""

    def __init__(self, words: list[str], prompt: str, env: dict[str, str], on_update: Callable[[], object]) -> None:
        with tempfile.TemporaryFile() as stdin:  # Unlike a pipe, it never blocks on a command that doesn't read it.
            stdin.write(prompt.encode())
            stdin.seek(0)
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(
                words, stdin=stdin, stdout=pipe, stderr=pipe, env=os.environ | env, start_new_session=True
            )
        self._reaper = None if sys.platform == "win32" else Reaper(STOP_SEC, target=-self._process.pid)
        self._on_update = on_update
        self.output: list[str] = []
        self.last_errors = ""
        self.exit_code: int | None = None
        """It is set once `output` is whole."""
        threading.Thread(target=self._wait, daemon=True).start()

    def stop(self) -> None:
        """Ends the command and all that it started."""
        process = self._process
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], capture_output=True, check=False)
        else:
            for number in (signal.SIGTERM, signal.SIGKILL):
                with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, number)
                    process.wait(STOP_SEC)

    def _wait(self) -> None:
        readers = [threading.Thread(target=read, daemon=True) for read in (self._read_output, self._read_errors)]
        for reader in readers:
            reader.start()
        code = self._process.wait()
        if self._reaper:
            self._reaper.dismiss()
        for reader in readers:
            reader.join(LAST_OUTPUT_SEC)
        self.exit_code = code
        self._on_update()

    def _read_output(self) -> None:
        room = MAX_TEXT_BYTES - len(CUT)
        for text in _texts(self._process.stdout):
            if room >= 0:
                data = text.encode()
                self.output.append(text if len(data) <= room else data[:room].decode(errors="ignore") + CUT)
                room -= len(data)
                self._on_update()

    def _read_errors(self) -> None:
        for text in _texts(self._process.stderr):
            self.last_errors = (self.last_errors + text)[-STDERR_KEPT:]
            with suppress(OSError):
                print(visible(text.replace("\r\n", "\n")), end="", file=sys.stderr, flush=True)


def _texts(pipe: IO[bytes] | None) -> Iterator[str]:
    assert pipe
    with pipe:
        yield from codecs.iterdecode(iter(lambda: os.read(pipe.fileno(), 65536), b""), "utf-8", errors="replace")
