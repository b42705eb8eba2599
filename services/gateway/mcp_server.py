"""MCP over Streamable HTTP, on the SDK, for every protocol revision."""

import base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

import msgspec
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.context import CallNext, HandlerResult
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from starlette.types import Receive, Scope, Send

from bus_schema.base import Reply
from bus_schema.calls import Image
from bus_schema.catalogue import ToolSpec
from bus_schema.keys import Key
from bus_schema.mcp import McpResult
from services.gateway.context import Gateway
from services.gateway.dispatch import Client, call_tool
from services.gateway.door import MAX_BODY
from services.gateway.tools.status import instructions

Context = ServerRequestContext[Any, Any]
SESSION_HEADER = b"mcp-session-id"


class _Peek(msgspec.Struct):
    method: str = ""


class McpEndpoint:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        server: Server[Any] = Server(
            "hawser",
            version=version("hawser-bridge"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            get_tool_input_schema=lambda name: None,
        )
        server.middleware = [self._add_instructions]
        self._sessions = StreamableHTTPSessionManager(
            server, json_response=True, max_request_body_size=MAX_BODY, json_cancel_on_disconnect=True
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator["McpEndpoint"]:
        async with self._sessions.run():
            yield self

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The SDK keeps a session to the user who opened it.
        scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=scope["key"].id, scopes=[]))
        with suppress(msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            if msgspec.json.decode(scope["body"], type=_Peek).method == "initialize":
                scope["headers"] = [header for header in scope["headers"] if header[0] != SESSION_HEADER]
        await self._sessions.handle_request(scope, receive, send)

    async def _add_instructions(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        result = await call_next(ctx)
        if ctx.method in ("initialize", "server/discover") and isinstance(result, dict):
            result["instructions"] = await instructions(self._gateway, _key(ctx))
        return result

    async def _list_tools(self, ctx: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[as_tool(spec) for spec in self._gateway.router.listing(_key(ctx))])

    async def _call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        origin, known = _scope(ctx)["origin"], ctx.session.client_params
        origin.client = f"{known.client_info.name} {known.client_info.version}"[:100] if known else ""
        client = Client(origin, cancels_on_purpose=ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS)
        return as_result(await call_tool(self._gateway, _key(ctx), params.name, params.arguments or {}, client))


def _scope(ctx: Context) -> Scope:
    assert ctx.request
    scope: Scope = ctx.request.scope
    return scope


def _key(ctx: Context) -> Key:
    key: Key = _scope(ctx)["key"]
    return key


def as_tool(spec: ToolSpec) -> types.Tool:
    if spec.definition is not None:
        return types.Tool.model_validate(spec.definition | {"name": spec.name, "inputSchema": spec.schema})
    hints = types.ToolAnnotations(
        read_only_hint=spec.read_only,
        destructive_hint=spec.destructive,
        idempotent_hint=spec.idempotent or spec.read_only,
        open_world_hint=spec.open_world,
    )
    return types.Tool(name=spec.name, description=spec.description, input_schema=spec.schema, annotations=hints)


def as_result(reply: Reply) -> types.CallToolResult:
    if isinstance(reply, McpResult):
        return types.CallToolResult.model_validate(reply.result)
    if isinstance(reply, Image):
        image = types.ImageContent(data=base64.b64encode(reply.data).decode(), mime_type=reply.media_type)
        return types.CallToolResult(content=[image])
    return types.CallToolResult(content=[types.TextContent(text=reply.render())], is_error=reply.outcome != "ok")
