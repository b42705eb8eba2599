"""Which method does what, in which revisions."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cache, partial
lazy from importlib.metadata import version

from bus_schema.mcp_protocol import CANCELLED, META, METHOD_NOT_FOUND, STATELESS_REVISION
from services.gateway.mcp import resources, revisions, tools
from services.gateway.mcp.jsonrpc import Json, RpcError, member
from services.gateway.mcp.request_context import RequestContext
from services.gateway.tools.status import instructions

type Handler = Callable[[RequestContext], Awaitable[Json]]

CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}
# What a key sees is its own, and may change at any moment.
_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}


@cache
def _identity() -> Json:
    return {"name": "hawser", "version": version("hawser-bridge")}


async def _introduce(request: RequestContext) -> Json:
    said = {"capabilities": CAPABILITIES, "instructions": await instructions(request.gateway, request.key)}
    if request.session:
        return said | {"protocolVersion": request.revision, "serverInfo": _identity()}
    return said | {"supportedVersions": [STATELESS_REVISION]}


async def _ping(request: RequestContext) -> Json:
    return {}


async def _set_level(request: RequestContext) -> Json:
    assert request.session
    request.session.log_level = request.params["level"]
    return {}


_LISTS: dict[str, Handler] = {
    "tools/list": tools.list_tools,
    "prompts/list": resources.list_prompts,
    "resources/list": partial(resources.list_resources, "resources", "uri"),
    "resources/templates/list": partial(resources.list_resources, "resourceTemplates", "uriTemplate"),
}
_COMMON: dict[str, Handler] = _LISTS | {
    "tools/call": tools.call,
    "prompts/get": resources.get_prompt,
    "resources/read": resources.read_resource,
    "completion/complete": resources.complete,
}
_IN_SESSION: dict[str, Handler] = _COMMON | {
    "initialize": _introduce,
    "ping": _ping,
    "logging/setLevel": _set_level,
    "resources/subscribe": resources.subscribe,
    "resources/unsubscribe": resources.unsubscribe,
}
_STATELESS: dict[str, Handler] = _COMMON | {"server/discover": _introduce, "subscriptions/listen": resources.listen}
_CACHEABLE = {*_LISTS, "server/discover", "resources/read"}
_CHECK_THEIR_OWN = {*_LISTS, "server/discover", "initialize", "ping", "tools/call"}


async def perform(request: RequestContext) -> Json:
    """Runs the request unless its client cancels it: in a session by saying so, and without one by hanging up."""
    task = asyncio.current_task()
    assert task
    cancelled = False

    def cancel() -> None:
        nonlocal cancelled
        if not cancelled:
            cancelled = task.cancel()

    if request.session:
        request.session.running[cancel] = request.message.id
    else:
        request.response.on_hang_up(cancel)
    try:
        return await _run(request.message.method, request)
    except asyncio.CancelledError:
        if not cancelled or task.uncancel():
            raise
        raise RpcError(CANCELLED, "The request was cancelled.") from None
    finally:
        if request.session:
            del request.session.running[cancel]
        else:
            request.response.stop_watching()


async def _run(method: str, request: RequestContext) -> Json:
    handler = (_IN_SESSION if request.session else _STATELESS).get(method)
    if not handler:
        raise RpcError(METHOD_NOT_FOUND, "Method not found", method[:200], 200 if request.session else 404)
    if method not in _CHECK_THEIR_OWN:
        await revisions.check_params(method, request.revision, request.params)
    result = await handler(request)
    if request.session:
        for name in ("resultType", *_UNCACHED):
            result.pop(name, None)
        return result
    result.setdefault("resultType", "complete")
    if result["resultType"] == "complete" and method in _CACHEABLE:
        result |= _UNCACHED
    result["_meta"] = member(result, "_meta") | {f"{META}serverInfo": _identity()}
    return result
