"""The audit feed for ops, as server-sent events."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import FastAPI, Header, Query, Request, Response
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event
from msgspec.json import encode

from bus_schema.audit import record_schema
from services.gateway.calls.context import Gateway
from services.gateway.http.routes import key_of
from services.lib.bus import Bus, BusDown, audit_feed
from services.lib.bus.audit_feed import BATCH, START, Feed
from services.lib.tools import Invalid, NotStarted

MAX_FEEDS_PER_KEY = 16
BATCH_WAIT_SEC = 0.05
HEADERS = {"cache-control": "no-store", "x-accel-buffering": "no"}
GONE = "Entries after this one may have left the stream. The audit files have them."

After = Annotated[str, Query(description="An entry's id, or 0 for all that the stream still has")]


def add_routes(app: FastAPI, gateway: Gateway) -> None:
    feeds = Counter[str]()

    async def counted(key: str, after: str) -> AsyncIterator[bytes]:
        feeds[key] += 1
        try:
            async with Feed(gateway.bus, after) as feed:
                yield format_sse_event(id=after, retry=1000)
                with suppress(BusDown):  # The client comes back with its last id.
                    while not gateway.closing:
                        yield await _next_events(feed)
        finally:
            feeds[key] -= 1

    @app.get("/api/audit/stream", response_class=Response)
    async def stream(request: Request, last_event_id: Annotated[str, Header()] = "", after: After = "") -> Response:
        """Each audit record as it is made. A `gap` event says that entries are gone. Needs the grant `audit`."""
        key = key_of(request, "audit")
        if feeds[key.id] >= MAX_FEEDS_PER_KEY:
            raise NotStarted(f"This key has {MAX_FEEDS_PER_KEY} feeds open, its limit. Close one first.")
        start = await _starting_point(gateway.bus, last_event_id or after)
        # FastAPI's own loop would send each record by itself, which is too slow for a busy bridge.
        return EventSourceResponse(counted(key.id, start), headers=HEADERS)

    @app.get("/api/audit/schema")
    async def schema() -> dict[str, Any]:
        """The JSON Schema of an audit record."""
        return record_schema()


async def _starting_point(bus: Bus, asked: str) -> str:
    if not asked:
        return next((entry for entry, _ in await audit_feed.newest(bus, 1)), START)
    if asked != "0" and not audit_feed.is_entry_id(asked):
        raise Invalid("Last-Event-ID must be the id of an earlier event, such as 1798891200000-0, or 0 for all.")
    return START if asked == "0" else asked


async def _next_events(feed: Feed) -> bytes:
    entries = await feed.read()
    if entries is None:
        gone, feed.after = feed.after, START
        return format_sse_event(event="gap", data_str=encode({"after": gone, "message": GONE}).decode())
    if 0 < len(entries) < BATCH:
        await asyncio.sleep(BATCH_WAIT_SEC)  # Fewer, larger reads leave the gateway's time to calls.
    events = (format_sse_event(id=id, data_str=encode(record).decode()) for id, record in entries)
    return b"".join(events) or KEEPALIVE_COMMENT
