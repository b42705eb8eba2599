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
from services.lib.runtime.text import visible

CUT = f"\n[The output was cut at {MAX_TEXT_BYTES >> 20} MiB.]\n"
STDERR_KEPT = 1000
LAST_OUTPUT_SEC = 3
"""How long to read on after the exit, where a process left behind holds the pipes open."""
STOP_SEC = 3
_GUARD = f'read -r _; kill -s TERM -- "-$0" && sleep {STOP_SEC} && kill -s KILL -- "-$0"'
"""Ends a process group once its own input closes, which even `kill -9` of this process brings about."""


class Command:
    """Calls `on_news` whenever there is more output, and when it has ended."""

    def __init__(self, words: list[str], prompt: str, env: dict[str, str], on_news: Callable[[], object]) -> None:
        with tempfile.TemporaryFile() as stdin:  # Unlike a pipe, it never blocks on a command that doesn't read it.
            stdin.write(prompt.encode())
            stdin.seek(0)
            self._process = subprocess.Popen(
                words,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=os.environ | env,
                start_new_session=True,
            )
        self._guard = None if sys.platform == "win32" else _guard(self._process.pid)
        self._on_news = on_news
        self.output: list[str] = []
        self.last_errors = ""
        self.exit_code: int | None = None
        """Set once `output` is whole."""
        threading.Thread(target=self._attend, daemon=True).start()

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

    def _attend(self) -> None:
        readers = [threading.Thread(target=read, daemon=True) for read in (self._read_output, self._read_errors)]
        for reader in readers:
            reader.start()
        code = self._process.wait()
        if self._guard:
            self._guard.kill()
            self._guard.communicate()
        for reader in readers:
            reader.join(LAST_OUTPUT_SEC)
        self.exit_code = code
        self._on_news()

    def _read_output(self) -> None:
        room = MAX_TEXT_BYTES - len(CUT)
        for text in _texts(self._process.stdout):
            if room >= 0:
                data = text.encode()
                self.output.append(text if len(data) <= room else data[:room].decode(errors="ignore") + CUT)
                room -= len(data)
                self._on_news()

    def _read_errors(self) -> None:
        for text in _texts(self._process.stderr):
            self.last_errors = (self.last_errors + text)[-STDERR_KEPT:]
            with suppress(OSError):
                print(visible(text.replace("\r\n", "\n")), end="", file=sys.stderr, flush=True)


def _guard(group: int) -> subprocess.Popen[bytes]:
    words, nowhere = ["/bin/sh", "-c", _GUARD, str(group)], subprocess.DEVNULL
    return subprocess.Popen(words, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True)


def _texts(pipe: IO[bytes] | None) -> Iterator[str]:
    assert pipe
    with pipe:
        yield from codecs.iterdecode(iter(lambda: os.read(pipe.fileno(), 65536), b""), "utf-8", errors="replace")
