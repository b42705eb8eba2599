"""A limit of rate that lets a burst through."""

import time
from typing import Self


class TokenBucket:
    def __init__(self, per_sec: float, burst: float) -> None:
        self._per_sec = per_sec
        self.burst = self._left = burst
        self._refilled = time.monotonic()

    @classmethod
    def per_minute(cls, count: float, burst: float | None = None) -> Self:
        return cls(count / 60, burst or count)

    @property
    def left(self) -> float:
        now = time.monotonic()
        self._left = min(self.burst, self._left + (now - self._refilled) * self._per_sec)
        self._refilled = now
        return self._left

    def take(self, cost: float = 1) -> bool:
        """Returns False past the limit, and then takes nothing."""
        if self.left < cost:
            return False
        self._left -= cost
        return True

    def borrow(self, cost: float = 1) -> float:
        """Takes the tokens in any case, and says how many seconds to wait."""
        self._left = self.left - cost
        return max(0, -self._left / self._per_sec)
