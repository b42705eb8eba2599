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

lazy import uvloop

from services.lib.runtime.tasks import Tasks
from services.lib.runtime.text import visible
from services.lib.secrets.redact import redact_text

type Job = Callable[[], Coroutine[Any, Any, object]]

LOG_BYTES = 5 << 20
EXIT_SEC = 4
YOUNG_OBJECTS = 10_000
"""A garbage collection waits for this many new objects. With Python's default, it walks calls in flight too often."""


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": round(record.created, 3), "level": record.levelname.lower(), "from": record.name}
        if call := getattr(record, "call", ""):
            line["call"] = call
        return json.dumps(line | {"message": redact_text(super().format(record))})


class _ForPeople(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return visible(redact_text(super().format(record)))


def start_logging(name: str, home: Path) -> None:
    """Logs JSON lines under the home. Warnings go to stderr too."""
    (home / "logs").mkdir(exist_ok=True)
    file = RotatingFileHandler(home / "logs" / f"{name}.log", maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8")
    file.setFormatter(_JsonLines())
    stderr = logging.StreamHandler()
    stderr.setLevel(logging.WARNING)
    stderr.setFormatter(_ForPeople(f"{name}: %(message)s"))
    logging.raiseExceptions = False
    logging.basicConfig(level=logging.WARNING, handlers=[file, stderr], force=True)
    logging.getLogger("services").setLevel(logging.INFO)


def run_until_stopped(main_job: Job, *side_jobs: Job) -> None:
    """Runs the main job until it ends or a signal cancels it. A side job's crash cancels it too, and is raised here."""

    def stop(task: asyncio.Task[object]) -> None:
        if not task.cancelling():
            task.cancel()
            task.get_loop().call_later(EXIT_SEC, os._exit, 0)

    async def main() -> None:
        async with Tasks() as tasks:
            main_task = tasks.supervise(main_job())
            for job in side_jobs:
                tasks.supervise(job())
            if sys.platform != "win32":
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    main_task.get_loop().add_signal_handler(number, stop, main_task)
            await asyncio.wait([main_task])

    gc.set_threshold(YOUNG_OBJECTS)
    if sys.platform == "win32":
        asyncio.run(main())
    else:
        uvloop.run(main())
