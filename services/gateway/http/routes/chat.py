"""Chat: one event stream, or plain requests for a path that holds streams back."""

from collections.abc import AsyncIterator

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from bus_schema.board import FINISHED, ChatProgress
from services.gateway.calls.context import Gateway
from services.gateway.http.rest import key_of
from services.gateway.http.routes.board import as_json, body_of, run_tool, wait_in_tool
from services.lib.tools import Failed, OutcomeUnknown

QUIET_SEC = 20
"""Well below the silence after which tunnels and proxies cut a response."""


def event(name: str, **data: object) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), msgspec.json.encode(data))


def router(gateway: Gateway) -> APIRouter:
    routes = APIRouter(prefix="/agent/chat")

    async def ask(request: Request) -> ChatProgress:
        key_of(request, "chat")
        reply = await run_tool(gateway, request, "chat_ask", body_of(request))
        if not isinstance(reply, ChatProgress):
            raise OutcomeUnknown("The board did not answer in time. Send it again with the same request_id.")
        return reply

    async def events(request: Request, progress: ChatProgress) -> AsyncIterator[bytes]:
        yield event("start", id=progress.id, thread=progress.thread, notice=progress.notice)
        while progress.status not in FINISHED:
            try:
                args = {"id": progress.id, "offset": progress.next_offset, "timeout_sec": QUIET_SEC}
                reply = await run_tool(gateway, request, "chat_follow", args)
            except Failed as error:
                yield event("error", error=str(error))
                return
            assert isinstance(reply, ChatProgress)
            progress = reply
            yield event("answer", text=reply.answer, next_offset=reply.next_offset) if reply.answer else b":\n\n"
        yield event("end", status=progress.status, agent=progress.holder, notice=progress.notice)

    @routes.post("/stream")
    async def stream(request: Request) -> Response:
        """Asks `{prompt, to?, thread?, wait?, request_id?}`. The events are `start`, `answer`, and `end` or `error`."""
        headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
        return StreamingResponse(events(request, await ask(request)), headers=headers, media_type="text/event-stream")

    @routes.post("")
    async def begin(request: Request) -> Response:
        """Asks the same, and returns the question's id at once."""
        return as_json(await ask(request))

    @routes.get("/{id}")
    async def follow(request: Request, id: str) -> Response:
        """The answer from the byte `offset` on, as soon as there is more of it or after `timeout_sec`."""
        args = {"timeout_sec": QUIET_SEC, **request.query_params, "id": id}
        return as_json(await wait_in_tool(gateway, request, "chat_follow", args))

    @routes.delete("/{id}")
    async def cancel(request: Request, id: str) -> Response:
        """Withdraws a question."""
        return as_json(await run_tool(gateway, request, "chat_cancel", {"id": id}))

    return routes
