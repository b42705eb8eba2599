"""The audit feed for ops, as server-sent events."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Header, Query, Request
from fastapi.responses import StreamingResponse

from bus_schema.audit import record_schema
from services.gateway.calls.context import Gateway
from services.gateway.http.rest import key_of
from services.lib.bus import Bus, BusDown, audit_feed
from services.lib.bus.audit_feed import BATCH, START, Feed
from services.lib.tools import Invalid, NotStarted

MAX_FEEDS_PER_KEY = 16
GATHER_SEC = 0.05
GONE = "Entries after this one may have left the stream. The audit files have them."

_json = msgspec.json.Encoder().encode


def router(gateway: Gateway) -> APIRouter:
    routes, feeds = APIRouter(), Counter[str]()

    async def counted(key: str, after: str) -> AsyncIterator[bytes]:
        feeds[key] += 1
        try:
            async with Feed(gateway.bus, after) as feed:
                yield b"retry: 1000\nid: %s\n\n" % after.encode()
                with suppress(BusDown):  # The client comes back with its last id.
                    while not gateway.closing:
                        yield await _next_events(feed)
        finally:
            feeds[key] -= 1

    @routes.get("/api/audit/stream", response_class=StreamingResponse)
    async def stream(
        request: Request,
        last_event_id: Annotated[str, Header()] = "",
        after: Annotated[str, Query(description="An entry's id, or 0 for all that the stream still has")] = "",
    ) -> StreamingResponse:
        """Each audit record as it is made. A `gap` event says that entries are gone. Needs the grant `audit`."""
        key = key_of(request, "audit")
        if feeds[key.id] >= MAX_FEEDS_PER_KEY:
            raise NotStarted(f"This key has {MAX_FEEDS_PER_KEY} feeds open, its limit. Close one first.")
        start = await _starting_point(gateway.bus, last_event_id or after)
        headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
        return StreamingResponse(counted(key.id, start), media_type="text/event-stream", headers=headers)

    @routes.get("/api/audit/schema")
    async def schema() -> dict[str, Any]:
        """The JSON Schema of an audit record."""
        return record_schema()

    return routes


async def _starting_point(bus: Bus, asked: str) -> str:
    if not asked:
        return next((entry for entry, _ in await audit_feed.newest(bus, 1)), START)
    if asked != "0" and not audit_feed.is_entry_id(asked):
        raise Invalid("Last-Event-ID must be the id of an earlier event, such as 1798891200000-0, or 0 for all.")
    return START if asked == "0" else asked


async def _next_events(feed: Feed) -> bytes:
    if (entries := await feed.read()) is None:
        gone, feed.after = feed.after, START
        return b"event: gap\ndata: %s\n\n" % _json({"after": gone, "message": GONE})
    if 0 < len(entries) < BATCH:
        await asyncio.sleep(GATHER_SEC)  # Fewer, larger reads leave the gateway's time to calls.
    return b"".join(b"id: %s\ndata: %s\n\n" % (entry.encode(), _json(record)) for entry, record in entries) or b":\n\n"
