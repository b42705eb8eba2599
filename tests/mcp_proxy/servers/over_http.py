"""The SDK's own server on a loopback port: Streamable HTTP at /mcp, and the older SSE transport at /sse."""

import asyncio
import sys
from typing import Annotated

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from pydantic import BaseModel, Field
from starlette.responses import Response

server = MCPServer("over-http", log_level="ERROR")
meetings = asyncio.Barrier(2)


class Name(BaseModel):
    name: str


@server.tool()
async def add(a: int, b: int, ctx: Context) -> int:
    await ctx.report_progress(1, 2)
    return a + b


@server.tool()
def large(size: int) -> str:
    return "y" * size


@server.tool()
def locate(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return region


@server.tool()
async def greet(word: str, ctx: Context) -> str:
    """Asks only once two calls are in flight."""
    await meetings.wait()
    return f"{word} {(await ctx.elicit(word, Name)).data.name}"


streamable, sse = server.streamable_http_app(), server.sse_app()


async def app(scope, receive, send):
    if scope["type"] == "http" and (b"authorization", b"Bearer open-sesame-1234") not in scope["headers"]:
        return await Response(status_code=401)(scope, receive, send)
    await (streamable if scope.get("path", "/mcp").startswith("/mcp") else sse)(scope, receive, send)


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
