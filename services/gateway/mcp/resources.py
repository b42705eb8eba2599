"""Prompts, resources, completion and subscriptions, of all the workers and servers that a key may use."""

import asyncio
import functools

from bus_schema.base import Reply
from bus_schema.calls import Failure
from bus_schema.mcp import McpError, McpResult
from bus_schema.mcp_protocol import INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, META, RESOURCE_NOT_FOUND
from services.gateway.mcp import revisions as rules
from services.gateway.mcp.jsonrpc import Json, RpcError
from services.gateway.mcp.request_context import Asking
from services.gateway.mcp.requests import record_refusal, send_request
from services.gateway.mcp.subscriptions import LISTS, Listener
from services.gateway.mcp.tools import as_rpc_error
from services.gateway.mcp.views import Place
from services.lib.tools import NotFound

LIST_SEC = 5
MAX_WATCHED = 100


def _result(reply: Reply, asking: Asking) -> Json:
    if isinstance(reply, McpResult):
        return dict(reply.result)
    if isinstance(reply, McpError):
        raise as_rpc_error(reply, asking)
    raise RpcError(INVALID_PARAMS if reply.outcome in ("invalid", "not_found") else INTERNAL_ERROR, reply.render())


async def _relay(asking: Asking, place: Place, method: str, *names: str) -> Reply:
    params = {name: asking.params[name] for name in names if asking.params.get(name) is not None}
    return await asking.relayed(functools.partial(send_request, asking.gateway, asking.key, place, method, params))


async def _missing(asking: Asking, method: str, what: str, sought: Json, code: int = INVALID_PARAMS) -> RpcError:
    error = NotFound(f"This key has no such {what}. List the {what}s to see what it has.")
    await record_refusal(asking.gateway, asking.key, method, sought, error)
    return RpcError(code, str(error), sought)


async def list_prompts(asking: Asking) -> Json:
    found = asking.view.prompts.values()
    asking.note_listed("prompts")
    others = await rules.well_formed("prompts/list", "prompts", [prompt for place, prompt in found if place.server])
    return {"prompts": [prompt for place, prompt in found if not place.server] + others}


async def get_prompt(asking: Asking) -> Json:
    if not (found := asking.view.prompts.get(name := asking.params["name"])):
        raise await _missing(asking, "prompts/get", "prompt", {"name": name})
    return _result(await _relay(asking, found[0], "prompts/get", "name", "arguments"), asking)


async def list_resources(method: str, name: str, identity: str, asking: Asking) -> Json:
    """Asked of the servers each time, since few tell of changes. One that is slow or broken is left out."""
    view, client = asking.view, asking.client({})
    asking.note_listed("resources")
    places = [place for place in view.able_to("resources") if view.servers[place].state == "ready"]
    asked = [send_request(asking.gateway, asking.key, place, method, {}, client, LIST_SEC) for place in places]
    items: dict[str, Json] = {}
    for reply in await asyncio.gather(*asked):
        if isinstance(reply, Failure) and reply.code == "refused":
            raise RpcError(INTERNAL_ERROR, reply.message)
        if isinstance(reply, McpResult) and isinstance(listed := reply.result.get(name), list):
            for item in await rules.well_formed(method, name, [each for each in listed if isinstance(each, dict)]):
                items.setdefault(item[identity], item)
    return {name: list(items.values())}


async def _from_holder(asking: Asking, method: str, uri: str, capability: str) -> tuple[Place, Json]:
    not_found, replies = RESOURCE_NOT_FOUND if asking.session else INVALID_PARAMS, []
    for place in asking.view.holders_of(uri, capability):
        send = functools.partial(send_request, asking.gateway, asking.key, place, method, {"uri": uri})
        replies.append(reply := await asking.relayed(send))
        if isinstance(reply, McpResult):
            return place, dict(reply.result)
    if not replies:
        raise await _missing(asking, method, "resource", {"uri": uri}, not_found)
    if isinstance(first := replies[0], McpError) and first.code == RESOURCE_NOT_FOUND:
        raise RpcError(not_found, first.message, first.data or {"uri": uri})
    return place, _result(first, asking)


async def read_resource(asking: Asking) -> Json:
    return (await _from_holder(asking, "resources/read", asking.params["uri"], "resources"))[1]


async def complete(asking: Asking) -> Json:
    ref, view = asking.params["ref"], asking.view
    if ref["type"] == "ref/resource":
        places = view.holders_of(ref["uri"])
    elif found := view.prompts.get(ref["name"]):
        places = [found[0]]
    else:
        raise await _missing(asking, "completion/complete", "prompt", {"name": ref["name"]})
    if not places or places[0] not in view.able_to("completions"):
        return {"completion": {"values": []}}
    return _result(await _relay(asking, places[0], "completion/complete", "ref", "argument", "context"), asking)


async def _watch(asking: Asking, listener: Listener, uri: str) -> None:
    if len(listener.resources) >= MAX_WATCHED and uri not in listener.resources:
        raise RpcError(INVALID_PARAMS, f"A client may watch {MAX_WATCHED} resources. Unsubscribe from one first.")
    place, result = await _from_holder(asking, "resources/subscribe", uri, "subscribe")
    listener.resources[uri] = place, count if isinstance(count := result.get("updates"), int) else 0
    asking.changes.watch(listener)


async def subscribe(asking: Asking) -> Json:
    assert asking.session
    await _watch(asking, asking.session.listener, asking.params["uri"])
    return {}


async def unsubscribe(asking: Asking) -> Json:
    assert asking.session
    asking.session.listener.resources.pop(asking.params["uri"], None)
    return {}


async def listen(asking: Asking) -> Json:
    if not asking.exchange.can_stream:
        raise RpcError(INVALID_REQUEST, "To listen, a client must accept text/event-stream.", status=406)
    wanted, meta = asking.params["notifications"], {f"{META}subscriptionId": asking.id}
    listener = Listener(tuple(name for name in LISTS if wanted.get(f"{name}ListChanged")), meta)
    for uri in (wanted.get("resourceSubscriptions") or [])[:MAX_WATCHED]:
        try:
            await _watch(asking, listener, uri)
        except RpcError:  # The acknowledgement leaves it out.
            continue
    agreed: Json = {f"{name}ListChanged": True for name in listener.lists}
    agreed |= {"resourceSubscriptions": list(listener.resources)} if listener.resources else {}
    acknowledge = functools.partial(listener.tell, "subscriptions/acknowledged", {"notifications": agreed})
    await asking.changes.hold(asking.key, listener, asking.exchange, acknowledge)
    return {"_meta": meta}
