"""The board over REST. Each route is a tool call, so pause, grants, a key's tool limits and the audit all apply."""

import asyncio
from typing import Any, Literal

import msgspec
from fastapi import FastAPI, Request, Response

from bus_schema.base import Reply
from bus_schema.board import BoardReply
from bus_schema.calls import Failure
from services.gateway.calls.context import Gateway
from services.gateway.calls.dispatch import Client, call_tool
from services.gateway.http.routes import key_of
from services.lib.net.request_bodies import wait_for_disconnect
from services.lib.tools import Invalid, NotStarted
from services.lib.tools.errors import as_exception


def body_of(request: Request) -> dict[str, Any]:
    try:
        return msgspec.json.decode(request.scope["body"].decode("utf-8-sig"), type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise Invalid(f"The body must be a JSON object in UTF-8 ({error}).") from None


async def run_tool(gateway: Gateway, request: Request, tool: str, args: dict[str, Any]) -> Reply:
    reply = await call_tool(gateway, key_of(request), tool, args, Client(request.scope["origin"]))
    if isinstance(reply, Failure):
        if reply.code == "not_found" and tool not in gateway.router.tools:
            raise NotStarted("The board is not running. The owner can check board.enabled and `hawser status`.")
        raise as_exception(reply)
    return reply


async def wait_in_tool(gateway: Gateway, request: Request, tool: str, args: dict[str, Any]) -> Reply:
    """The wait ends when the client goes away, so that nobody takes it to be listening."""
    calling = asyncio.create_task(run_tool(gateway, request, tool, args))
    leaving = asyncio.create_task(wait_for_disconnect(request.receive))
    try:
        await asyncio.wait([calling, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not calling.done():
            raise NotStarted("The client went away.")
        return calling.result()
    finally:
        calling.cancel()
        leaving.cancel()


def as_json(reply: Reply, status: int = 200) -> Response:
    data = reply.data() | {"text": reply.text} if isinstance(reply, BoardReply) else msgspec.structs.asdict(reply)
    return Response(msgspec.json.encode(data), status, media_type="application/json")


async def finished(gateway: Gateway, request: Request, tool: str, args: dict[str, Any]) -> Response:
    """The status is 202 if the board is so slow that the call became a job."""
    reply = await run_tool(gateway, request, tool, args)
    return as_json(reply, 200 if isinstance(reply, BoardReply) else 202)


def add_routes(app: FastAPI, gateway: Gateway) -> None:
    @app.get("/api/board")
    async def get_tasks(request: Request) -> Response:
        """The counts and a page of tasks, or with `id` one task. The query takes the arguments of `get_tasks`."""
        return await finished(gateway, request, "get_tasks", dict(request.query_params))

    @app.post("/api/board/task")
    async def delegate_task(request: Request) -> Response:
        """Adds a task. The body takes the arguments of `delegate_task`."""
        return await finished(gateway, request, "delegate_task", body_of(request))

    @app.post("/api/board/task/{id}")
    async def update_task(request: Request, id: str) -> Response:
        """Adds a note or changes the status. The body takes the arguments of `update_task`."""
        return await finished(gateway, request, "update_task", body_of(request) | {"id": id})

    @app.post("/api/board/message")
    async def send_message(request: Request) -> Response:
        """Sends a message. The body takes the arguments of `send_message`."""
        return await finished(gateway, request, "send_message", body_of(request))

    @app.post("/api/board/work/{action}", include_in_schema=False)
    async def work(request: Request, action: Literal["take", "watch", "report"]) -> Response:
        """`hawser work` calls this."""
        run = run_tool if action == "report" else wait_in_tool
        return as_json(await run(gateway, request, f"work_{action}", body_of(request)))
