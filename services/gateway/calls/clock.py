"""The time by which calls and approvals wait. A test gives the gateway a clock that it moves itself."""

import asyncio
import time
from contextlib import suppress
from typing import Any


class Clock:
    now = staticmethod(time.time)
    monotonic = staticmethod(time.monotonic)
    timeout = staticmethod(asyncio.timeout)

    async def wait(self, seconds: float | None, *futures: asyncio.Future[Any]) -> None:
        """Returns when one of the futures is done, or when the time is over."""
        with suppress(TimeoutError):
            async with self.timeout(seconds):
                await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
