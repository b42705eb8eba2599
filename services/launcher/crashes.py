"""The workers' crashes since the bridge started, which the launcher records and `hawser status` shows."""

import json
import time
from contextlib import suppress
from typing import Any

from services.lib.config.home import home_dir, write_private

FILE = "run/crashes.json"
SHOWN_SEC = 86_400
"""A worker that has run this long without a crash is no longer listed."""


def recent_crashes() -> list[dict[str, Any]]:
    with suppress(FileNotFoundError):
        return [each for each in json.loads((home_dir() / FILE).read_bytes()) if time.time() - each["last"] < SHOWN_SEC]
    return []


def record_crash(worker: str, error: str) -> None:
    with suppress(OSError):  # A full disk must not keep a worker from starting again.
        crashes = {each["worker"]: each for each in recent_crashes()}
        count = crashes[worker]["count"] if worker in crashes else 0
        crashes[worker] = {"worker": worker, "count": count + 1, "last": time.time(), "error": error}
        write_private(home_dir() / FILE, json.dumps(list(crashes.values())).encode())
