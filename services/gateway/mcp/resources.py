"""Prompts, resources, completion and subscriptions, of all the workers and servers that a key may use."""

import asyncio
from contextlib import suppress
from functools import partial

from bus_schema.base import Reply
from bus_schema.calls import Failure
from bus_schema.mcp import McpError, McpRequest, McpResult
from bus_schema.mcp_protocol import INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, META, RESOURCE_NOT_FOUND
from services.gateway.calls.dispatch import Client, call_server, record_refusal
from services.gateway.mcp import revisions
from services.gateway.mcp.jsonrpc import Json, RpcError, as_event, notification
from services.gateway.mcp.request_context import RequestContext
from services.gateway.mcp.subscriptions import LISTS, Listener
from services.gateway.mcp.tools import as_rpc_error
from services.gateway.mcp.views import Source
from services.lib.tools import NotFound

LIST_SEC = 5
MAX_WATCHED = 100


def _result(reply: Reply, request: RequestContext) -> Json:
    if isinstance(reply, McpResult):
        return dict(reply.result)
    if isinstance(reply, McpError):
        raise as_rpc_error(reply, request)
    raise RpcError(INVALID_PARAMS if reply.outcome in ("invalid", "not_found") else INTERNAL_ERROR, reply.render())


async def _relay(request: RequestContext, source: Source, *names: str) -> Json:
    params = {name: request.params[name] for name in names if request.params.get(name) is not None}
    return _result(await request.relayed(partial(_send, request, source, request.message.method, params)), request)


async def _missing(request: RequestContext, what: str, sought: Json) -> RpcError:
    error = NotFound(f"This key has no such {what}. List the {what}s to see what it has.")
    await record_refusal(request.gateway, request.key, request.message.method, sought, error)
    code = RESOURCE_NOT_FOUND if what == "resource" and request.session else INVALID_PARAMS
    return RpcError(code, str(error), sought)


async def list_prompts(request: RequestContext) -> Json:
    found = request.view.prompts.values()
    request.note_listed("prompts")
    own = [prompt for source, prompt in found if not source.server]
    others = [prompt for source, prompt in found if source.server]
    return {"prompts": own + await revisions.well_formed("prompts/list", "prompts", others)}


async def get_prompt(request: RequestContext) -> Json:
    name = request.params["name"]
    found = request.view.prompts.get(name)
    if not found:
        raise await _missing(request, "prompt", {"name": name})
    return await _relay(request, found[0], "name", "arguments")


async def list_resources(name: str, identity: str, request: RequestContext) -> Json:
    """The servers are asked each time, since few announce changes. One that is slow or broken is left out."""
    method = request.message.method
    client = request.client({})
    request.note_listed("resources")
    sources = request.view.able_to("resources", ready=True)
    asked = [_send(request, source, method, {}, client, LIST_SEC) for source in sources]
    items: dict[str, Json] = {}
    for reply in await asyncio.gather(*asked):
        if isinstance(reply, Failure) and reply.code == "refused":
            raise RpcError(INTERNAL_ERROR, reply.message)
        listed = reply.result.get(name) if isinstance(reply, McpResult) else None
        if isinstance(listed, list):
            for item in await revisions.well_formed(method, name, [each for each in listed if isinstance(each, dict)]):
                items.setdefault(item[identity], item)
    return {name: list(items.values())}


async def _from_holder(request: RequestContext, method: str, uri: str, capability: str) -> tuple[Source, Json]:
    first = None
    for source in request.view.holders_of(uri, capability):
        reply = await request.relayed(partial(_send, request, source, method, {"uri": uri}))
        if isinstance(reply, McpResult):
            return source, dict(reply.result)
        first = first or reply
    if first is None:
        raise await _missing(request, "resource", {"uri": uri})
    if isinstance(first, McpError) and first.code == RESOURCE_NOT_FOUND:
        raise RpcError(first.code if request.session else INVALID_PARAMS, first.message, first.data or {"uri": uri})
    return source, _result(first, request)


async def read_resource(request: RequestContext) -> Json:
    return (await _from_holder(request, "resources/read", request.params["uri"], "resources"))[1]


async def complete(request: RequestContext) -> Json:
    ref = request.params["ref"]
    if ref["type"] == "ref/resource":
        sources = request.view.holders_of(ref["uri"])
    elif found := request.view.prompts.get(ref["name"]):
        sources = [found[0]]
    else:
        raise await _missing(request, "prompt", {"name": ref["name"]})
    if not sources or sources[0] not in request.view.able_to("completions"):
        return {"completion": {"values": []}}
    return await _relay(request, sources[0], "ref", "argument", "context")


async def _watch(request: RequestContext, listener: Listener, uri: str) -> None:
    if len(listener.resources) >= MAX_WATCHED and uri not in listener.resources:
        raise RpcError(INVALID_PARAMS, f"A client may watch {MAX_WATCHED} resources. Unsubscribe from one first.")
    source, result = await _from_holder(request, "resources/subscribe", uri, "subscribe")
    updates = result.get("updates")
    listener.resources[uri] = source, updates if isinstance(updates, int) else 0
    request.subscriptions.watch(listener)


async def subscribe(request: RequestContext) -> Json:
    assert request.session
    await _watch(request, request.session.listener, request.params["uri"])
    return {}


async def unsubscribe(request: RequestContext) -> Json:
    assert request.session
    request.session.listener.resources.pop(request.params["uri"], None)
    return {}


async def listen(request: RequestContext) -> Json:
    if not request.response.can_stream:
        raise RpcError(INVALID_REQUEST, "To listen, a client must accept text/event-stream.", status=406)
    wanted = request.params["notifications"]
    meta = {f"{META}subscriptionId": request.message.id}
    listener = Listener(tuple(name for name in LISTS if wanted.get(f"{name}ListChanged")), meta)
    for uri in (wanted.get("resourceSubscriptions") or [])[:MAX_WATCHED]:
        with suppress(RpcError):  # The acknowledgement leaves it out.
            await _watch(request, listener, uri)
    agreed: Json = {f"{name}ListChanged": True for name in listener.lists}
    if listener.resources:
        agreed["resourceSubscriptions"] = list(listener.resources)
    acknowledgement = notification("subscriptions/acknowledged", {"notifications": agreed, "_meta": meta})
    await request.subscriptions.hold(request.key, listener, request.response, as_event(acknowledgement))
    return {"_meta": meta}


async def _send(
    request: RequestContext, source: Source, method: str, params: Json, client: Client, seconds: float = 0
) -> Reply:
    relayed = McpRequest(method, params, source.server, client.wants_progress, client.relay)
    return await call_server(request.gateway, request.key, source.target, relayed, client, seconds)
