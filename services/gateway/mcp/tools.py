"""`tools/list` and `tools/call`."""

import base64

import msgspec

from bus_schema.base import Reply
from bus_schema.calls import Failure, Image, Text
from bus_schema.mcp import McpError, McpResult
from bus_schema.mcp_protocol import INVALID_PARAMS, MISSING_CAPABILITY
from services.gateway.calls.dispatch import call_tool
from services.gateway.mcp import revisions
from services.gateway.mcp.jsonrpc import Json, RpcError, member
from services.gateway.mcp.request_context import RequestContext
from services.gateway.mcp.views import as_tool
from services.gateway.tools.servers import CALL_TOOL
from services.lib.net.request_bodies import json_flaw

ASKED_TOO_LATE = Failure("error", "The server asked for input after this call had become a job. Send the call again.")


async def list_tools(request: RequestContext) -> Json:
    view = request.view
    request.note_listed("tools")
    others = await view.server_tools()
    own = [as_tool(spec) for spec in view.tools if spec.definition is None]
    return {"tools": own + [_for_session(tool) if request.session else tool for tool in others]}


def _for_session(tool: Json) -> Json:
    """The revisions with sessions know only objects as structured results."""
    if "outputSchema" not in tool or member(tool, "outputSchema").get("type") == "object":
        return tool
    return {name: value for name, value in tool.items() if name != "outputSchema"}


async def call(request: RequestContext) -> Json:
    name = request.params.get("name")
    args = request.params.get("arguments")
    if isinstance(args, str) and args.lstrip().startswith("{") and not json_flaw(args.encode()):
        args = msgspec.json.decode(args)  # A model's API gives them as text.
    elif args in ("", []):  # PHP writes an empty object as [].
        args = None
    if not isinstance(name, str) or not isinstance(args, dict | None):
        raise RpcError(INVALID_PARAMS, "tools/call takes a `name`, and `arguments` as an object.")
    arguments = args or {}
    spec = next(iter(request.gateway.router.tools.get(name, {}).values()), None)
    if name == CALL_TOOL or (spec and spec.server):
        if spec and not request.session and name in request.view.mirroring_tools and spec in request.view.tools:
            await revisions.check_mirrored_arguments(spec.schema, arguments, request.scope)
        reply = await request.relayed(lambda client: call_tool(request.gateway, request.key, name, arguments, client))
        if isinstance(reply, McpError):
            raise as_rpc_error(reply, request)
        if isinstance(reply, Text) and spec and "outputSchema" in (spec.definition or ()):
            # A job's id fits no output schema, and clients throw away such a result unless it is an error.
            return as_result(reply) | {"isError": True}
    else:
        reply = await call_tool(request.gateway, request.key, name, arguments, request.client({}))
        if isinstance(reply, McpResult) and reply.needs_input:
            reply = ASKED_TOO_LATE
    result = as_result(reply)
    if request.session and not isinstance(result.get("structuredContent", {}), dict | msgspec.Raw):
        del result["structuredContent"]
    return result


def as_rpc_error(error: McpError, request: RequestContext) -> RpcError:
    status = 400 if error.code == MISSING_CAPABILITY and not request.session else 200
    return RpcError(error.code, error.message, error.data, status)


def as_result(reply: Reply) -> Json:
    if isinstance(reply, McpResult):
        return dict(reply.result) if reply.needs_input else {"content": []} | reply.whole()
    if isinstance(reply, Image):
        image = {"type": "image", "data": base64.b64encode(reply.data).decode(), "mimeType": reply.media_type}
        return {"content": [image], "isError": False}
    return {"content": [{"type": "text", "text": reply.render()}], "isError": reply.outcome != "ok"}
