"""Sends a request other than a tool call to the MCP server that it is for."""

from bus_schema.base import Reply
from bus_schema.keys import Key
from bus_schema.mcp import McpRequest
from services.gateway.calls.context import Gateway
from services.gateway.calls.dispatch import Client, call_server, record_refusal
from services.gateway.mcp.jsonrpc import Json
from services.gateway.mcp.views import Place

__all__ = ["record_refusal", "send_request"]


async def send_request(
    gateway: Gateway, key: Key, place: Place, method: str, params: Json, client: Client, seconds: float = 0
) -> Reply:
    request = McpRequest(method, params, place.server, client.wants_progress, client.relay)
    return await call_server(gateway, key, place.target, request, client, seconds)
