"""`/api/upload`: a file sent in pieces, each of which can be sent again, and then put in `uploads/`."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.responses import JSONResponse
from msgspec.structs import asdict
from starlette.requests import ClientDisconnect

from bus_schema.board import BOARD, EVERYONE, PostMail
from bus_schema.calls import Failure
from bus_schema.files import Changed
from bus_schema.keys import Key
from bus_schema.streams import LOCAL, machine_target
from bus_schema.transfer import MAX_PIECE, PUSH_TOOL, Push, PushPiece
from services.gateway.calls.context import Gateway
from services.gateway.calls.dispatch import Client, call_tool
from services.gateway.http.routes import key_of
from services.lib.tools import Failed, Invalid, NotStarted, Refused
from services.lib.tools.errors import as_exception

PIECE_SEC = 60
ANNOUNCE_SEC = 5
TARGET = machine_target(LOCAL)

ByteCount = Annotated[int, Query(ge=0, lt=1 << 50)]
FileName = Annotated[str, Query(min_length=1, max_length=1024)]
RequestId = Annotated[str, Query(min_length=1, max_length=100)]


async def _push(name: FileName, size: ByteCount, sha256: Annotated[str, Query(max_length=64)]) -> Any:
    return Push(name, size, sha256.lower())


def add_routes(app: FastAPI, gateway: Gateway) -> None:
    async def pass_on(key: Key, piece: PushPiece) -> int:
        if gateway.pause.paused:
            raise Refused("The owner has paused this bridge. Push again after `hawser resume`.")
        return (await gateway.bus.call(TARGET, piece, key.caller, PIECE_SEC)).offset

    @app.put("/api/upload")
    async def upload(request: Request, push: Annotated[Any, Depends(_push)], offset: ByteCount = 0) -> dict[str, int]:
        """Takes the file's bytes from `offset` on, and says how many the bridge has. An empty body only asks."""
        key = key_of(request, "write")
        gateway.router.route(key, PUSH_TOOL, asdict(push))  # Whoever may not finish a push may not begin one.
        data = bytearray()
        with gateway.usage.slot(key.id, TARGET):
            try:
                async with asyncio.timeout(PIECE_SEC) as limit:
                    async for chunk in request.stream():
                        data += chunk
                        while len(data) >= MAX_PIECE:
                            # What the bridge already has is read all the same: an early answer would be lost.
                            await pass_on(key, PushPiece(push, offset, bytes(data[:MAX_PIECE])))
                            gateway.usage.count(key.id, request.scope["origin"], MAX_PIECE, uses=0)
                            offset += MAX_PIECE
                            del data[:MAX_PIECE]
                        limit.reschedule(asyncio.get_running_loop().time() + PIECE_SEC)
            except TimeoutError:
                raise NotStarted(f"Nothing arrived for {PIECE_SEC} s. Send the rest again.") from None
            except ClientDisconnect:
                raise Invalid("The request was cut short.") from None
            gateway.usage.count(key.id, request.scope["origin"], len(data), uses=0)
            return {"offset": await pass_on(key, PushPiece(push, offset, bytes(data)))}

    @app.post("/api/upload/finish")
    async def finish(request: Request, push: Annotated[Any, Depends(_push)], request_id: RequestId) -> Response:
        """Checks the hash and lands the file. While it answers 202, ask again with the same `request_id`."""
        key = key_of(request, "write")
        client = Client(request.scope["origin"], cancels_on_purpose=False)
        reply = await call_tool(gateway, key, PUSH_TOOL, asdict(push) | {"request_id": request_id}, client)
        if isinstance(reply, Failure):
            raise as_exception(reply)
        if not isinstance(reply, Changed):
            return JSONResponse({"waiting": reply.render()}, 202)
        if gateway.settings.now.board.enabled:
            with suppress(Failed):
                news = PostMail(EVERYONE, f"I pushed a file: {reply.path} on local ({push.size} bytes).")
                await gateway.bus.call(BOARD, news, key.caller, ANNOUNCE_SEC)
        return JSONResponse({"path": reply.path})
