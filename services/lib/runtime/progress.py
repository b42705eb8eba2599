"""Shows a terminal that something slow is going on. The installer uses it too, so it needs no dependency."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

TICK_SEC = 0.5
CLEAR_LINE = "\r\x1b[K"


@contextmanager
def waiting(what: str) -> Iterator[None]:
    """Counts the seconds on one line of stderr, which is gone afterwards. Quick work shows nothing."""
    if not sys.stderr.isatty():
        yield
        return
    began = time.monotonic()
    done = threading.Event()

    def count() -> None:
        # The cursor rests at the line's start, so that other output takes its place.
        while not done.wait(TICK_SEC):
            print(f"{CLEAR_LINE}{what}… {time.monotonic() - began:.0f} s", end="\r", file=sys.stderr, flush=True)
        print(CLEAR_LINE, end="", file=sys.stderr, flush=True)

    counter = threading.Thread(target=count, daemon=True)
    counter.start()
    try:
        yield
    finally:
        done.set()
        counter.join()
