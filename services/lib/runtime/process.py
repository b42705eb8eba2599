"""What every long-lived process does: log, run its loop, and end soon when told to."""

import asyncio
import gc
import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from services.lib.runtime.text import visible
from services.lib.secrets.redact import redact_text

LOG_BYTES = 5 << 20
EXIT_SEC = 4
YOUNG_OBJECTS = 10_000
"""Before a collection. With the default of 700, calls in flight are walked again and again."""


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": round(record.created, 3), "level": record.levelname.lower(), "from": record.name}
        line |= {"call": call} if (call := getattr(record, "call", "")) else {}
        return json.dumps(line | {"message": redact_text(super().format(record))})


class _ForPeople(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return visible(redact_text(super().format(record)))


def start_logging(name: str, home: Path) -> None:
    """JSON lines under the home; warnings go to stderr too."""
    (home / "logs").mkdir(exist_ok=True)
    file = RotatingFileHandler(home / "logs" / f"{name}.log", maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8")
    file.setFormatter(_JsonLines())
    stderr = logging.StreamHandler()
    stderr.setLevel(logging.WARNING)
    stderr.setFormatter(_ForPeople(f"{name}: %(message)s"))
    logging.raiseExceptions = False
    logging.basicConfig(level=logging.WARNING, handlers=[file, stderr], force=True)
    logging.getLogger("services").setLevel(logging.INFO)


def run_until_stopped(*jobs: Callable[[], Coroutine[Any, Any, object]]) -> None:
    """Runs the first job until it ends or a signal cancels it, with the others beside it."""

    async def main() -> None:
        loop = asyncio.get_running_loop()
        first, *others = (asyncio.create_task(job()) for job in jobs)

        def stop() -> None:
            if not first.cancelling():
                first.cancel()
                loop.call_later(EXIT_SEC, os._exit, 0)

        if sys.platform != "win32":
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                loop.add_signal_handler(number, stop)
        await asyncio.wait([first])
        for other in others:
            other.cancel()
        if not first.cancelled():
            first.result()

    gc.set_threshold(YOUNG_OBJECTS)
    if sys.platform == "win32":
        asyncio.run(main())
    else:
        import uvloop

        uvloop.run(main())
