"""The records behind the Activity view, and the control of calls that still run."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec

from bus_schema.audit import AUDIT, SearchAudit
from bus_schema.base import OWNER, Caller
from bus_schema.calls import Job, JobOutput, ReadOutput
from bus_schema.keys import ListKeys
from bus_schema.streams import GATEWAY
from services.console.context import Console
from services.lib.bus import Bus, audit_feed
from services.lib.bus.audit_feed import BATCH, START, Feed, as_logged_record
from services.lib.jobs import recent_jobs
from services.lib.tools import Failed, Invalid

RECENT = 1000
JOBS_PER_KEY = 200
ANSWER_SEC = 3
GATHER_SEC = 0.2
OUTPUT_BYTES = 16_000


class Position(msgspec.Struct):
    after: str
    versions: dict[str, int] = {}
    gather: bool = False  # let records gather first, so that a busy bridge is asked a few times a second


class CallId(msgspec.Struct):
    call: str


class OwnedCall(CallId):
    key: str
    target: str


async def recent(console: Console, _: object) -> dict[str, Any]:
    """Gives the newest records, oldest first, and the entry from which `news` goes on."""
    bus = console.bus
    entries = await audit_feed.newest(bus, RECENT)
    records = [as_logged_record(entry) for entry in entries]
    more = True
    if len(entries) < RECENT:  # The stream's tail is short, or Redis is new.
        with suppress(Failed):
            query = SearchAudit(before_entry=entries[0][0] if entries else "", limit=RECENT - len(entries))
            page = await bus.call(AUDIT, query, timeout=ANSWER_SEC)
            records = page.records[::-1] + records
            more = bool(page.before)
    return {"records": records, "more": more, "after": entries[-1][0] if entries else START}


async def news(console: Console, position: Position) -> dict[str, Any]:
    """With `gap`, the stream no longer reaches back to the page's position, and it starts over from `recent`."""
    if not audit_feed.is_entry_id(position.after):
        raise Invalid("That is not the id of an entry.")
    await asyncio.sleep(GATHER_SEC if position.gather else 0)
    async with Feed(console.bus, position.after) as feed:
        entries = await console.changes.read(feed, position.versions)
    records = list(map(as_logged_record, entries or ()))
    versions = console.changes.versions
    return {"records": records, "gap": entries is None, "behind": len(records) == BATCH, "versions": versions}


async def running(console: Console, _: object) -> list[dict[str, Any]]:
    """Lists the jobs, which may have begun before any record that the page has."""
    keys = (await console.bus.call(GATEWAY, ListKeys())).keys
    found = await asyncio.gather(*(_unfinished(console.bus, key.id) for key in keys))
    return [{"job": job, "label": key.label} for key, jobs in zip(keys, found, strict=True) for job in jobs]


async def _unfinished(bus: Bus, key: str) -> list[Job]:
    return [job for job, reply in await recent_jobs(bus, key, JOBS_PER_KEY) if reply is None]


async def output(console: Console, asked: OwnedCall) -> JobOutput:
    """A machine keeps output under the key that made the call."""
    offer = console.catalogue.offers.get(asked.target)
    if not (offer and offer.presence and offer.presence.online):
        raise Invalid("That machine is not connected.")
    request = ReadOutput(asked.call, -OUTPUT_BYTES)
    return await console.bus.call(asked.target, request, Caller(asked.key, OWNER.label), ANSWER_SEC)


async def stop(console: Console, asked: CallId) -> None:
    if not asked.call.isalnum():  # `*` would be a pause that nothing shows.
        raise Invalid("That is not the id of a call.")
    step = console.bus.step()
    step.halt("the owner stopped it", asked.call)
    step.record("stop", OWNER, call=asked.call, outcome="asked")
    await console.bus.commit(step)
