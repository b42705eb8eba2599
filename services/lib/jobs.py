"""Jobs: calls whose reply is stored, so that any process can fetch it later."""

import asyncio
from typing import Any

import msgspec

from bus_schema.base import Envelope, Reply
from bus_schema.calls import Failure, Job
from bus_schema.codec import Undecodable, decode_envelope, encode
from services.lib.bus import Bus, Step
from services.lib.runtime.text import one_line
from services.lib.secrets.redact import redact_text
from services.lib.tools import digest

RUNNING_JOB_KEPT_SEC = 30 * 86_400
JOBS_PER_KEY = 10_000


def job_of(call: Envelope[Any]) -> Job:
    tool, args = call.body.describe()
    first = next((value for value in args.values() if isinstance(value, str)), "")
    title = one_line(redact_text(first, 200), 80)
    return Job(call.id, call.caller.key, call.target, tool, call.sent, title, digest(call.target, tool, args))


def make_job(step: Step, call: Envelope[Any]) -> None:
    """Adds the job's record to `step`. While that exists, the bus stores the call's reply in it."""
    record, index = step.streams.stored(call.id), step.streams.jobs(call.caller.key)
    step.write("HSETNX", record, "job", encode(job_of(call)))
    step.write("EXPIRE", record, RUNNING_JOB_KEPT_SEC, "NX")
    step.write("ZADD", index, call.sent, call.id)
    step.write("EXPIRE", index, RUNNING_JOB_KEPT_SEC)
    step.limit_index(index, JOBS_PER_KEY)


async def find_job(bus: Bus, call_id: str) -> tuple[Job, Reply | None] | None:
    """Returns the job, and its reply if it has ended."""
    key = bus.streams.stored(call_id)
    (job, data), large = await asyncio.gather(bus.read("HMGET", key, "job", "reply"), bus.read("GET", f"{key}:large"))
    try:
        reply = decode_envelope(large or data).body if data else None
    except Undecodable as error:
        reply = Failure("unknown", f"This call has ended, but its result can't be read ({error}).")
    return (msgspec.msgpack.decode(job, type=Job), reply) if job else None


async def recent_jobs(bus: Bus, key: str, count: int) -> list[tuple[Job, Reply | None]]:
    """Returns a key's jobs, newest first."""
    ids = await bus.read("ZRANGE", bus.streams.jobs(key), 0, count - 1, "REV")
    return [job for job in await asyncio.gather(*(find_job(bus, each.decode()) for each in ids)) if job]
