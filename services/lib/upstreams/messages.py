"""JSON-RPC as servers really write it, and what a transport does with it."""

import json
import re
from typing import Any, Protocol

import msgspec

type Json = dict[str, Any]

MAX_MESSAGE = 24 << 20
TOO_LARGE = f"Its reply is over {MAX_MESSAGE >> 20} MiB, the most that Hawser relays. The call ran; ask for less."
EDGE_BYTES = 100
LARGE = 64 << 10
OBJECTS_TRIED = 8
STRUCTURED = "structuredContent"

_decode = msgspec.json.Decoder().decode
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_from = json.JSONDecoder().raw_decode
_pack = msgspec.msgpack.Encoder().encode

_ID_FIRST = re.compile(rb'\s*\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*(\d+)\s*,\s*"(?!method|params)')
_ID_LAST = re.compile(rb'"id"\s*:\s*(\d+)\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*$')


class Transport(Protocol):
    pid: int

    async def open(self) -> None: ...

    def send(self, message: Json) -> None: ...

    def abandon(self, id: int) -> None:
        """Nobody waits for this request's reply any more."""

    async def close(self) -> None: ...


def read_messages(data: bytes | bytearray | str) -> list[Json]:
    """Returns the JSON-RPC messages in one line or event, in a form that the bus can carry.

    A large object under a result's `structuredContent` stays JSON, as `bytes`.
    """
    try:
        try:
            value = _decode(data) if len(data) < LARGE else _decode_large(data)
            _pack(value)
        except ValueError, OverflowError:
            # JavaScript writes halves of surrogate pairs and whole numbers past 64 bits; Python writes NaN.
            text = data if isinstance(data, str) else data.decode("utf-8-sig", "replace")
            value = json.loads(text, parse_int=_number, parse_constant=lambda _: None)
            value = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    except ValueError, RecursionError:
        return []
    return [each for each in (value if isinstance(value, list) else [value]) if _is_message(each)]


def _decode_large(data: bytes | bytearray | str) -> Any:
    message = _members(data) if data[:1] in (b"{", "{") else {}
    if "result" not in message or memoryview(message["result"])[0] != ord("{"):
        return _decode(data)
    members = _members(message.pop("result"))
    structured = bytes(members.get(STRUCTURED, b""))
    result = {}
    if len(structured) >= LARGE and structured.startswith(b"{"):
        if not structured.isascii():
            structured.decode()  # Skipping over JSON does not check its encoding.
        del members[STRUCTURED]
        # A line break would end an event of the client's stream.
        result[STRUCTURED] = structured.replace(b"\n", b" ").replace(b"\r", b" ")
    result |= {name: _decode(each) for name, each in members.items()}
    return {name: _decode(each) for name, each in message.items()} | {"result": result}


def _number(text: str) -> int | float:
    return int(text) if len(text) <= 20 and -(1 << 63) <= int(text) < 1 << 64 else float(text)


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("jsonrpc" in value or ("id" in value and "result" in value))


def reply_id(head: bytes | bytearray, tail: bytes | bytearray) -> int | None:
    """Tells which request a reply that can't be read belongs to, judged by its two ends."""
    found = _ID_FIRST.match(head[:EDGE_BYTES]) or _ID_LAST.search(tail[-EDGE_BYTES:])
    return int(found[1]) if found else None


def replies_amid(line: bytes | bytearray) -> list[Json]:
    """Returns the replies in a line that has other output too, as after a `print` without a line end."""
    text = line.decode(errors="replace")
    replies = []
    end = 0
    for _ in range(OBJECTS_TRIED):
        if (start := text.find('{"', end)) < 0:
            break
        try:
            _, end = _decode_from(text, start)
            replies += [each for each in read_messages(text[start:end]) if "jsonrpc" in each and "method" not in each]
        except ValueError, RecursionError:
            end = start + 1
    return replies


def error_in(reply: Json) -> Json:
    return {"message": error} if isinstance(error := reply.get("error"), str) else object_in(reply, "error")


def object_in(value: Any, name: str) -> Json:
    """Returns a member that should be an object, or an empty one."""
    member = value.get(name) if isinstance(value, dict) else None
    return member if isinstance(member, dict) else {}
