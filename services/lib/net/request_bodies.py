"""Request bodies: read within a bound, and checked for JSON that the rest of the bridge could not carry."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from starlette.types import Message, Receive, Send

from services.lib.net.json_depth import is_deeper_than

MAX_BODY = 16 << 20
SMALL_BODY = 32 << 10
LINGER_SEC = 5
MAX_DEPTH = 64
MAX_VALUES = 200_000

_decode = msgspec.json.Decoder().decode
_pack = msgspec.msgpack.Encoder().encode
_TOO_DEEP = f"The JSON is nested over {MAX_DEPTH} deep. Flatten it."


@dataclass(eq=False)
class Rejected(Exception):
    status: int
    message: str
    headers: dict[str, str] = field(default_factory=dict)


async def read_body(
    declared: int, receive: Receive, most: int, on_part: Callable[[int], object] = lambda size: None
) -> bytes:
    """It needs no time limit, since the connection bounds how slowly a body may come."""
    parts = []
    size = 0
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


async def wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def json_flaw(body: bytes) -> str:
    """Says what is wrong with the body, or nothing if it is JSON within the limits."""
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
    may_be_deep = body.count(b"[") + body.count(b"{") > MAX_DEPTH
    return _TOO_DEEP if may_be_deep and is_deeper_than(value, MAX_DEPTH) else ""


def _has_too_many_values(body: bytes) -> bool:
    """Counts without parsing, which would take a hundred times the body's size for `[[],[],…]`."""
    plain = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    if plain.count(b'"') > 4 * MAX_VALUES:
        return True
    outside_strings = b"".join(plain.split(b'"')[::2])
    return outside_strings.count(b",") + outside_strings.count(b"[") + outside_strings.count(b"{") > MAX_VALUES
