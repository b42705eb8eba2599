"""JSON-RPC messages and errors."""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from bus_schema.mcp_protocol import INVALID_REQUEST, PARSE_ERROR

type Json = dict[str, Any]


class Message(msgspec.Struct):
    """A request, a notification, or the answer to a request of ours."""

    jsonrpc: Literal["2.0"]
    id: int | str | msgspec.UnsetType = msgspec.UNSET
    method: str = ""
    params: Json | None = None
    result: Json | None = None
    error: Json | None = None


class _Identified(msgspec.Struct):
    method: object
    id: int | str


@dataclass(eq=False)
class RpcError(Exception):
    code: int
    message: str
    data: Any = None
    status: int = 200

    def answer(self, id: object) -> Json:
        error = {"code": self.code, "message": self.message} | ({} if self.data is None else {"data": self.data})
        return {"jsonrpc": "2.0", "id": id if isinstance(id, int | str) else None, "error": error}


_decode = msgspec.json.Decoder[Message | list[Message]](Message | list[Message]).decode
encode = msgspec.json.Encoder().encode


def parse(body: bytes) -> Message | list[Message]:
    try:
        return _decode(body)
    except msgspec.ValidationError as error:
        raise RpcError(INVALID_REQUEST, f"This is not a JSON-RPC message: {error}.", status=400) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RpcError(PARSE_ERROR, f"The body is not JSON in UTF-8: {error}.", status=400) from None


def id_in(body: bytes) -> object:
    """Finds the id of a request that was refused whole, so that a relay to stdio can say which one it was."""
    try:
        return msgspec.json.decode(body, type=_Identified).id
    except msgspec.DecodeError, UnicodeDecodeError:
        return None


def as_event(message: Json | list[Json]) -> bytes:
    """This does without `fastapi.sse`, since FastAPI is slow to import and MCP needs nothing else of it."""
    return b"event: message\ndata: %s\n\n" % encode(message)


def notification(method: str, params: Json | None = None) -> Json:
    return {"jsonrpc": "2.0", "method": f"notifications/{method}"} | ({"params": params} if params else {})


def member(value: Json | None, name: str) -> Json:
    """Returns a member that should be an object, or else an empty one."""
    found = value.get(name) if value else None
    return found if isinstance(found, dict) else {}
