"""A limit of rate that lets a burst through."""

import time


class Allowance:
    def __init__(self, per_sec: float, burst: float) -> None:
        self._per_sec, self._burst = per_sec, burst
        self._left, self._at = burst, time.monotonic()

    @property
    def left(self) -> float:
        now = time.monotonic()
        self._left, self._at = min(self._burst, self._left + (now - self._at) * self._per_sec), now
        return self._left

    def take(self, cost: float = 1) -> bool:
        """False, and nothing taken, past the limit."""
        if enough := self.left >= cost:
            self._left -= cost
        return enough

    def borrow(self, cost: float = 1) -> float:
        """Takes it in any case, and says how many seconds to wait."""
        self._left = self.left - cost
        return max(0, -self._left / self._per_sec)
