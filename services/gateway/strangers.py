"""Limits on those who have no key. None applies to a right key or code, so a flood locks nobody out."""

import time
from contextlib import suppress

from services.bus import Bus
from services.toolkit import Failed

PER_MINUTE = 60
RECORDS_AT_ONCE = 60
RECORDS_PER_MINUTE = 1


class Allowance:
    """A token bucket."""

    def __init__(self, at_once: int = PER_MINUTE, per_minute: int = PER_MINUTE) -> None:
        self._most, self._per_sec = at_once, per_minute / 60
        self._left, self._when = float(at_once), time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._left, self._when = min(self._most, self._left + (now - self._when) * self._per_sec), now
        if self._left < 1:
            return False
        self._left -= 1
        return True


class FailedLogins:
    """Records them, but so few of a flood that it can't fill the disk. A record counts those left out before it."""

    def __init__(self, bus: Bus) -> None:
        self._bus, self._left_out = bus, 0
        self._records = Allowance(RECORDS_AT_ONCE, RECORDS_PER_MINUTE)
        self.guesses = Allowance()

    async def record(self, why: str, address: str) -> None:
        if not self._records.take():
            self._left_out += 1
            return
        data = {"address": address} | ({"left_out": self._left_out} if self._left_out else {})
        self._left_out = 0
        with suppress(Failed):
            await self._bus.record("login_failed", detail=why, data=data)
