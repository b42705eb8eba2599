"""Work that only one process may do at a time."""

import asyncio
import socket
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from filelock import AsyncFileLock

from services.lib.bus.bus import Bus
from services.lib.config.home import home_dir
from services.lib.tools import Conflict, Failed

TURN_SEC = 9
RENEW_SEC = 3


async def take_turns(bus: Bus, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Runs `work` while this is the one worker of its name, and waits while another is."""
    path = home_dir() / "run" / f"{bus.name}.lock"
    # The file lock proves that an earlier process with this identity is dead, so a restart need not wait its turn out.
    lock = AsyncFileLock(path, run_in_executor=False)
    identity = f"{socket.gethostname()}:{path}"
    await lock.acquire(poll_interval=0.2)
    working: asyncio.Task[None] | None = None
    try:
        while True:
            began = time.monotonic()
            mine = await _claim(bus, identity)
            if mine and not working:
                working = asyncio.create_task(work())
            elif mine is False and working:
                working.cancel()
                await asyncio.wait([working])
                working = None
            if not working:
                await asyncio.sleep(0.5)
                continue
            await asyncio.wait([working], timeout=max(0, began + RENEW_SEC - time.monotonic()))
            if working.done():
                return working.result()
    finally:
        if working:
            working.cancel()
            await asyncio.wait([working])
        await lock.release()


async def _claim(bus: Bus, identity: str) -> bool | None:
    """Returns None while Redis can't tell, when no other worker can take the turn either."""
    key = bus.key("turn")
    with suppress(Failed, Conflict):
        holder = await bus.read("GET", key)
        if holder not in (None, identity.encode()):
            return False
        step = bus.step()
        step.expect(holder, "GET", key)
        step.write("DEL", key)  # A first write that frees memory lets the step pass a full Redis.
        step.write("SET", key, identity, "EX", TURN_SEC)
        return await bus.commit(step)
    return None
