"""Chat: one event stream, or plain requests for a path that holds streams back."""

from collections.abc import AsyncIterator
from typing import Annotated, cast

from fastapi import Depends, FastAPI, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent

from bus_schema.board import FINISHED, ChatProgress
from services.gateway.calls.context import Gateway
from services.gateway.http.routes import key_of
from services.gateway.http.routes.board import as_json, body_of, run_tool, wait_in_tool
from services.lib.tools import Failed, OutcomeUnknown

QUIET_SEC = 20
"""This is well below the silence after which tunnels and proxies cut a response."""


def event(name: str, **data: object) -> ServerSentEvent:
    return ServerSentEvent(event=name, data=data)


def add_routes(app: FastAPI, gateway: Gateway) -> None:
    async def ask(request: Request) -> ChatProgress:
        key_of(request, "chat")
        reply = await run_tool(gateway, request, "chat_ask", body_of(request))
        if not isinstance(reply, ChatProgress):
            raise OutcomeUnknown("The board did not answer in time. Send it again with the same request_id.")
        return reply

    @app.post("/agent/chat/stream", response_class=EventSourceResponse)
    async def stream(request: Request, asked: Annotated[ChatProgress, Depends(ask)]) -> AsyncIterator[ServerSentEvent]:
        """Asks `{prompt, to?, thread?, wait?, request_id?}`. The events are `start`, `answer`, and `end` or `error`."""
        yield event("start", id=asked.id, thread=asked.thread, notice=asked.notice)
        while asked.status not in FINISHED:
            try:
                args = {"id": asked.id, "offset": asked.next_offset, "timeout_sec": QUIET_SEC}
                asked = cast(ChatProgress, await run_tool(gateway, request, "chat_follow", args))
            except Failed as error:
                yield event("error", error=str(error))
                return
            if asked.answer:
                yield event("answer", text=asked.answer, next_offset=asked.next_offset)
        yield event("end", status=asked.status, agent=asked.holder, notice=asked.notice)

    @app.post("/agent/chat")
    async def begin(request: Request) -> Response:
        """Asks the same, and returns the question's id at once."""
        return as_json(await ask(request))

    @app.get("/agent/chat/{id}")
    async def follow(request: Request, id: str) -> Response:
        """The answer from the byte `offset` on, as soon as there is more of it or after `timeout_sec`."""
        args = {"timeout_sec": QUIET_SEC, **request.query_params, "id": id}
        return as_json(await wait_in_tool(gateway, request, "chat_follow", args))

    @app.delete("/agent/chat/{id}")
    async def cancel(request: Request, id: str) -> Response:
        """Withdraws a question."""
        return as_json(await run_tool(gateway, request, "chat_cancel", {"id": id}))
