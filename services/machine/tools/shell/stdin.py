"""The standard input of a background command."""

import os
import queue
import threading
from contextlib import suppress

from services.lib.tools import Invalid

MAX_WAITING = 4 << 20


class StdinPipe:
    """A thread does the writing, since a command may never read, and Windows can't wait on a pipe."""

    def __init__(self) -> None:
        self.reader, self._writer = os.pipe()
        self._waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._sent = self._taken = 0
        self._closed = False
        threading.Thread(target=self._write, daemon=True).start()

    def send(self, data: bytes) -> None:
        """Empty data closes it."""
        if self._closed:
            raise Invalid("This job's input is closed. Start the command again to give it more.")
        if data and self._sent - self._taken + len(data) > MAX_WAITING:
            raise Invalid("The command has not read its earlier input. Wait with get_job, then send this again.")
        self._sent += len(data)
        self._closed = not data
        self._waiting.put(data)

    def close(self) -> None:
        os.close(self.reader)
        self._waiting.put(b"")

    def _write(self) -> None:
        with suppress(OSError), open(self._writer, "wb") as pipe:
            while data := self._waiting.get():
                pipe.write(data)
                pipe.flush()
                self._taken += len(data)
