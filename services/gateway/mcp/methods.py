"""Which method does what, in which revisions."""

from collections.abc import Awaitable, Callable
from functools import cache, partial

from bus_schema.mcp_protocol import META, METHOD_NOT_FOUND, STATELESS_REVISION
from services.gateway.mcp import resources, tools
from services.gateway.mcp import revisions as rules
from services.gateway.mcp.jsonrpc import Json, RpcError, member
from services.gateway.mcp.request_context import Asking
from services.gateway.tools.status import instructions

Handler = Callable[[Asking], Awaitable[Json]]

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
    from importlib.metadata import version

    return {"name": "hawser", "version": version("hawser-bridge")}


async def _introduce(asking: Asking) -> Json:
    said = {"capabilities": CAPABILITIES, "instructions": await instructions(asking.gateway, asking.key)}
    if asking.session:
        return said | {"protocolVersion": asking.revision, "serverInfo": _identity()}
    return said | {"supportedVersions": [STATELESS_REVISION]}


async def _ping(asking: Asking) -> Json:
    return {}


async def _set_level(asking: Asking) -> Json:
    assert asking.session
    asking.session.log_level = asking.params["level"]
    return {}


_LISTS: dict[str, Handler] = {
    "tools/list": tools.list_tools,
    "prompts/list": resources.list_prompts,
    "resources/list": partial(resources.list_resources, "resources/list", "resources", "uri"),
    "resources/templates/list": partial(
        resources.list_resources, "resources/templates/list", "resourceTemplates", "uriTemplate"
    ),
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


async def perform(method: str, asking: Asking) -> Json:
    if not (handler := (_IN_SESSION if asking.session else _STATELESS).get(method)):
        raise RpcError(METHOD_NOT_FOUND, "Method not found", method[:200], 200 if asking.session else 404)
    if method not in _CHECK_THEIR_OWN:
        await rules.check_params(method, asking.revision, asking.params)
    result = await handler(asking)
    if asking.session:
        for name in ("resultType", *_UNCACHED):
            result.pop(name, None)
        return result
    if result.setdefault("resultType", "complete") == "complete" and method in _CACHEABLE:
        result |= _UNCACHED
    result["_meta"] = member(result, "_meta") | {f"{META}serverInfo": _identity()}
    return result
