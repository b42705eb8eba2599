"""Request bodies: read within a bound, and checked for JSON that the rest of the bridge could not carry."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from starlette.types import Message, Receive, Send

MAX_BODY = 16 << 20
SMALL_BODY = 32 << 10
LINGER_SEC = 5
MAX_DEPTH = 64
MAX_VALUES = 200_000

_decode = msgspec.json.Decoder().decode
_pack = msgspec.msgpack.Encoder().encode
_TOO_DEEP = f"The JSON is nested over {MAX_DEPTH} deep. Flatten it."


class Rejected(Exception):
    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        self.status, self.message, self.headers = status, message, headers or {}


async def read_body(
    declared: int, receive: Receive, most: int, on_part: Callable[[int], object] = lambda size: None
) -> bytes:
    """The connection bounds how slowly it may come."""
    parts, size = [], 0
    while declared <= most and size <= most:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise Rejected(400, "The request was cut short.")
        parts.append(message.get("body", b""))
        size += len(parts[-1])
        if message.get("more_body"):
            on_part(len(parts[-1]))
        elif size <= most:
            return b"".join(parts)
    limit = f"{most >> 20} MiB" if most >> 20 else f"{most >> 10} KiB"
    raise Rejected(413, f"This request may have {limit} at most. Send the content in parts.")


def lingering(send: Send, receive: Receive) -> Send:
    """Discards the rest of a refused body. Closing with it unread resets the connection, and the refusal is lost."""

    async def send_then_linger(message: Message) -> None:
        if message["type"] != "http.response.body":
            return await send(message)
        await send({**message, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SEC):
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})

    return send_then_linger


def replay(body: bytes, receive: Receive) -> Receive:
    """Gives a body that was already read to the next reader."""
    unread = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again


def json_flaw(body: bytes) -> str:
    """Empty if the body is JSON within the limits."""
    if len(body) > MAX_VALUES and _has_too_many_values(body):
        return f"The JSON has over {MAX_VALUES} values. Send it in parts."
    try:
        value = _decode(body)
        _pack(value)
    except RecursionError:
        return _TOO_DEEP
    except OverflowError, msgspec.ValidationError:
        return "A number in the JSON does not fit in 64 bits. Send it as a string."
    except (msgspec.DecodeError, UnicodeError) as error:
        return f"The body is not JSON in UTF-8, or has half of a surrogate pair ({str(error)[:100]})."
    return _TOO_DEEP if body.count(b"[") + body.count(b"{") > MAX_DEPTH and _is_too_deep(value) else ""


def _has_too_many_values(body: bytes) -> bool:
    """Counts without parsing, which would take a hundred times the body's size for `[[],[],…]`."""
    plain = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    if plain.count(b'"') > 4 * MAX_VALUES:
        return True
    outside_strings = b"".join(plain.split(b'"')[::2])
    return outside_strings.count(b",") + outside_strings.count(b"[") + outside_strings.count(b"{") > MAX_VALUES


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        inner = (child for each in level for child in (each.values() if isinstance(each, dict) else each))
        level = [child for child in inner if isinstance(child, dict | list)]
    return bool(level)
