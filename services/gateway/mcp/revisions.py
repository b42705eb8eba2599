"""The rules of each revision, as the SDK has them.

Importing the SDK takes as long as the rest of start-up, and a well-formed call to a built-in tool needs none of it.
So it is imported when first needed, off the event loop.
"""

import asyncio
import importlib
import logging

from starlette.datastructures import Headers
from starlette.types import Scope
lazy from mcp.shared import inbound
lazy from mcp_types.methods import validate_client_request, validate_server_result
lazy from pydantic import ValidationError

from bus_schema.mcp_protocol import HEADER_MISMATCH, INVALID_PARAMS, META, STATELESS_REVISION
from services.gateway.mcp.jsonrpc import Json, Message, RpcError, member

log = logging.getLogger(__name__)

_VERSION = f"{META}protocolVersion"
_CAPABILITIES = f"{META}clientCapabilities"
_ROUTING = (b"mcp-protocol-version", b"mcp-method", b"mcp-name")
_loaded: set[str] = set()


async def _load(module: str) -> None:
    if module not in _loaded:
        await asyncio.to_thread(importlib.import_module, module)
        _loaded.add(module)


def is_plainly_routed(message: Message, headers: dict[bytes, bytes], scope: Scope) -> bool:
    """Whether a stateless request's headers and body agree letter for letter."""
    params = message.params or {}
    meta = member(params, "_meta")
    name = params.get("name") or params.get("uri") or ""
    return (
        len(headers) == len(scope["headers"])
        and meta.get(_VERSION) == STATELESS_REVISION
        and isinstance(meta.get(_CAPABILITIES), dict)
        and not ("name" in params and "uri" in params)
        and tuple(headers.get(header, b"").decode("latin-1") for header in _ROUTING)
        == (STATELESS_REVISION, message.method, name)
    )


async def check_routing(message: Message, scope: Scope) -> None:
    await _load("mcp.shared.inbound")
    headers = Headers(scope=scope)
    if twice := inbound.find_duplicated_routing_header(headers.items()):
        raise RpcError(HEADER_MISMATCH, f"The header {twice} appears more than once.", status=400)
    verdict = inbound.classify_inbound_request({"method": message.method, "params": message.params}, headers=headers)
    if isinstance(verdict, inbound.InboundLadderRejection):
        raise RpcError(verdict.code, verdict.message, verdict.data, 400)
    if not isinstance(verdict.client_capabilities, dict):
        raise RpcError(INVALID_PARAMS, f"{_CAPABILITIES} must be an object.", status=400)


async def check_mirrored_arguments(schema: Json, arguments: Json, scope: Scope) -> None:
    await _load("mcp.shared.inbound")
    if fault := inbound.validate_mcp_param_headers(schema, arguments, Headers(scope=scope)):
        raise RpcError(fault.code, fault.message, fault.data, 400)


async def check_params(method: str, revision: str, params: Json) -> None:
    await _load("mcp_types.methods")
    try:
        validate_client_request(method, revision, params)
    except ValidationError as error:
        fault = error.errors()[0]
        raise RpcError(INVALID_PARAMS, f"{'.'.join(map(str, fault['loc']))[:200]}: {fault['msg']}.") from None


async def well_formed(method: str, name: str, items: list[Json]) -> list[Json]:
    """Clients reject a whole list for one bad item, which must not hide every other server's."""
    if not items:
        return []
    await _load("mcp_types.methods")

    def passes(some: list[Json]) -> bool:
        try:
            page = {name: some, "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
            validate_server_result(method, STATELESS_REVISION, page)
        except ValidationError as error:
            if len(some) == 1:
                log.info("left out of %s: %.200s: %s", method, some[0].get("name"), error.errors()[0]["msg"])
            return False
        return True

    return items if passes(items) else [item for item in items if passes([item])]
