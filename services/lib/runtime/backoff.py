"""How long to wait before something that keeps failing is tried again."""

import math
from dataclasses import dataclass


@dataclass
class Backoff:
    first_sec: float
    longest_sec: float
    steady_sec: float = math.inf
    """An attempt that lasted this long was a success, so the next one starts at once."""
    delay_sec: float = 0

    def next_delay(self, lasted_sec: float = 0) -> float:
        """Doubles the delay after an attempt that ended, and returns it."""
        if lasted_sec > self.steady_sec:
            self.reset()
        else:
            self.delay_sec = min(max(2 * self.delay_sec, self.first_sec), self.longest_sec)
        return self.delay_sec

    def reset(self) -> None:
        self.delay_sec = 0
