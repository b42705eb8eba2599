"""Limits on those who have no key. None applies to a right key or code, so a flood locks nobody out."""

from contextlib import suppress

from services.lib.bus import Bus
from services.lib.net.rate_limit import TokenBucket
from services.lib.tools import Failed

ATTEMPTS_PER_MINUTE = 60
RECORDS_AT_ONCE = 60
RECORDS_PER_MINUTE = 1


class FailedLogins:
    """Records them, but so few of a flood that it can't fill the disk. A record counts those left out before it."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._left_out = 0
        self._records = TokenBucket.per_minute(RECORDS_PER_MINUTE, burst=RECORDS_AT_ONCE)
        self.guesses = TokenBucket.per_minute(ATTEMPTS_PER_MINUTE)

    async def record(self, why: str, address: str) -> None:
        if not self._records.take():
            self._left_out += 1
            return
        data = {"address": address} | ({"left_out": self._left_out} if self._left_out else {})
        self._left_out = 0
        with suppress(Failed):
            await self._bus.record("login_failed", detail=why, data=data)
