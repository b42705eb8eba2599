"""Takes a request other than a tool call to its worker, under a key's limits and the pause, and on the record."""

import asyncio
from contextlib import suppress

import msgspec

from bus_schema.base import Reply
from bus_schema.keys import Key
from bus_schema.mcp import McpRequest
from services.gateway.calls.context import Gateway
from services.gateway.calls.dispatch import Client
from services.gateway.calls.routing import absence
from services.gateway.mcp.jsonrpc import Json
from services.gateway.mcp.views import Place
from services.lib.tools import Failed, NotStarted, OutcomeUnknown, Refused


async def send_request(
    gateway: Gateway, key: Key, place: Place, method: str, params: Json, client: Client, seconds: float = 0
) -> Reply:
    bus, seconds = gateway.bus, seconds or gateway.settings.now.gateway.patience_sec
    gateway.usage.count(key.id, client.origin)
    request = McpRequest(method, params, place.server, client.wants_progress, client.relay)
    call, step = bus.envelope(place.target, request, key.caller, seconds), bus.step()
    step.begin(call, {name: value for name, value in msgspec.structs.asdict(client.origin).items() if value})
    try:
        if gateway.pause.paused:
            raise Refused("The owner has paused this bridge. Nothing runs until they use `hawser resume`.")
        if (offer := gateway.catalogue.offers.get(place.target)) and (away := absence(offer)):
            raise NotStarted(away)
        with gateway.usage.slot(key.id), bus.expecting(call, client.on_note) as reply:
            async with asyncio.timeout(seconds):
                await bus.commit(step)
                return await reply
    except Failed as error:
        await record_refusal(gateway, key, method, params, error)
        return error.failure
    except (TimeoutError, asyncio.CancelledError) as error:
        step = bus.step()
        step.halt("nobody waits for it any more", call.id)
        bus.spawn(bus.commit(step))
        if isinstance(error, asyncio.CancelledError):
            raise
        return OutcomeUnknown(f"{place.server or place.target} did not answer in {seconds:g} s. Try again.").failure


async def record_refusal(gateway: Gateway, key: Key, method: str, params: Json, error: Failed) -> None:
    with suppress(Failed, TimeoutError):
        async with asyncio.timeout(1):
            fields = {"tool": method, "args": params, "outcome": error.code}
            await gateway.bus.record("refusal", key.caller, detail=str(error), **fields)
