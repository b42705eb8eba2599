"""Calls that are kept: any process can fetch or await their result."""

import asyncio
from contextlib import suppress

import msgspec

from bus_schema.base import Reply
from bus_schema.calls import Job, JobEnded, Resync
from bus_schema.codec import decode_envelope
from services.lib.bus.bus import Bus

_decode = msgspec.msgpack.Decoder(Job).decode


def job_key(bus: Bus, call_id: str) -> str:
    return f"{bus.streams.prefix}:job:{call_id}"


async def find_job(bus: Bus, call_id: str) -> tuple[Job, Reply | None] | None:
    """The job, and its reply if it has ended."""
    key = job_key(bus, call_id)
    (job, reply), large = await asyncio.gather(bus.read("HMGET", key, "job", "reply"), bus.read("GET", f"{key}:large"))
    return (_decode(job), decode_envelope(large or reply).body if reply else None) if job else None


async def recent_jobs(bus: Bus, key: str, count: int) -> list[tuple[Job, Reply | None]]:
    """A key's jobs, newest first."""
    ids = await bus.read("ZRANGE", f"{bus.streams.prefix}:jobs:{key}", 0, count - 1, "REV")
    return [job for job in await asyncio.gather(*(find_job(bus, each.decode()) for each in ids)) if job]


async def await_job(bus: Bus, call_id: str, timeout: float) -> Reply | None:
    """The job's reply, or None if it has not ended in time."""
    news = asyncio.Event()
    subscriptions = (
        bus.on(JobEnded, lambda ended: news.set() if ended.id == call_id else None),
        bus.on(Resync, lambda _: news.set()),
    )
    deadline = asyncio.get_running_loop().time() + timeout
    try:
        while True:
            news.clear()
            if (found := await find_job(bus, call_id)) and found[1] is not None:
                return found[1]
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await news.wait()
                continue
            return None
    finally:
        for unsubscribe in subscriptions:
            unsubscribe()
