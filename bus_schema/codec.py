"""Encoding and decoding. A message joins the union by subclassing, in any module of this package."""

import functools
import importlib
import operator
import pkgutil
from typing import Any

import msgspec

import bus_schema
from bus_schema.base import VERSION, Envelope, Event, Message, Note, Reply, Request
from bus_schema.link import Frame

for _module in pkgutil.iter_modules(bus_schema.__path__):
    importlib.import_module(f"bus_schema.{_module.name}")


class Undecodable(ValueError):
    """Garbage, or a message of a newer version."""


def descendants(base: type) -> list[type]:
    children: list[type] = base.__subclasses__()
    return [each for child in children for each in (child, *descendants(child))]


def _union(*bases: type) -> Any:
    return functools.reduce(operator.or_, [each for base in bases for each in descendants(base)])


_Body = _union(Request, Reply, Note, Event)
_envelopes = msgspec.msgpack.Decoder(Envelope[_Body])  # type: ignore[valid-type]
_headers = msgspec.msgpack.Decoder(Envelope[msgspec.Raw])
_messages: msgspec.msgpack.Decoder[Message] = msgspec.msgpack.Decoder(_Body)
_frames: msgspec.msgpack.Decoder[Frame] = msgspec.msgpack.Decoder(_union(Frame))

encode = msgspec.msgpack.Encoder().encode


def _decode[T](decoder: msgspec.msgpack.Decoder[T], data: bytes) -> T:
    try:
        return decoder.decode(data)
    except (ValueError, OverflowError, RecursionError, TypeError) as error:
        raise Undecodable(str(error)) from error


def decode_envelope(data: bytes) -> Envelope[Any]:
    envelope: Envelope[Any] = _decode(_envelopes, data)
    if envelope.version > VERSION:
        raise Undecodable(f"it has version {envelope.version}, and this Hawser reads {VERSION}")
    return envelope


def decode_header(data: bytes) -> Envelope[msgspec.Raw]:
    """Decodes the envelope alone, which is enough to answer a request whose body can't be read."""
    return _decode(_headers, data)


def decode_message(data: bytes) -> Message:
    return _decode(_messages, data)


def decode_frame(data: bytes) -> Frame:
    return _decode(_frames, data)
