"""Whatever comes in, a decoder gives its value or its one error, and what it gives can be used."""

import base64
import binascii
import tracemalloc
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bus_schema.base import Envelope
from bus_schema.bundle import BUNDLE_VERSION, Bundle, pack_bundle, unpack_bundle
from bus_schema.calls import Text, ToolCall
from bus_schema.catalogue import Offer, ToolSpec
from bus_schema.codec import Undecodable, decode_envelope, decode_frame, decode_message, encode
from bus_schema.link import MAX_HELLO, Answer, Frame, Hello, Pull, Run, Settled, Welcome
from services.lib.config.template import parse_template
from services.shell_hub.validation import OwnTools, vet_offer

CALL = encode(Envelope(ToolCall("read_file", {"path": "a"}), "id"))
TOOL = ToolSpec("build", "Builds.", {"type": "object", "properties": {"a": {}}}, "tools", definition={"title": "B"})
FRAMES = [
    Hello("laptop", Offer("machine:laptop", [TOOL], {"os": "Linux"}, ["careful"], {"servers": [{}]})),
    Welcome(1.5),
    Run(CALL, True),
    Answer("id", msgspec.Raw(encode(Text("done")))),
    Settled(["a", "b"]),
    Pull("id", 0, 1 << 20),
]
BUNDLE = Bundle("https://bridge.test", "hwk_key", "laptop", 2e9, ("files",))
SHELL_WORDS = [*"'\"\\#;|&<>() \n$=", "{v}", "{n}", "{{", "}}", "$(", "${x}", "<<<", "echo ", "sh -c ", "a"]


@st.composite
def damaged(draw, samples):
    data = bytearray(draw(st.sampled_from(samples)))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.integers(0, 2))] = draw(st.binary(max_size=3))
    return bytes(data)


def as_bundle(body):
    """With a right checksum, so that the damage reaches the decoder."""
    data = bytes([BUNDLE_VERSION]) + body
    return "hwb_" + base64.urlsafe_b64encode(data + binascii.crc32(data).to_bytes(4)).decode()


def take_frame(data):
    """As far as the hub and the daemon take it before they act."""
    with suppress(Undecodable):
        frame = decode_frame(data)
        assert isinstance(frame, Frame)
        match frame:
            case Hello():
                offer = vet_offer(frame.offer, ("shell", "files"), OwnTools())
                msgspec.json.encode(msgspec.msgpack.decode(encode(offer), type=Offer))
            case Run():
                decode_envelope(frame.call)
            case Answer():
                decode_message(frame.message)


def take_bundle(body):
    try:
        bundle = unpack_bundle(as_bundle(body))
    except ValueError as error:
        assert "bundle" in str(error)
    else:
        assert repr(unpack_bundle(pack_bundle(bundle))) == repr(bundle)


@settings(max_examples=500)
@given(damaged([encode(frame) for frame in FRAMES]))
def test_a_damaged_frame(data):
    take_frame(data)


@settings(max_examples=300)
@given(damaged([encode(BUNDLE)]))
def test_a_damaged_bundle(body):
    take_bundle(body)


def hello_with(extra):
    return encode(Hello("laptop", Offer("", extras={"a": msgspec.Raw(extra)})))


@pytest.mark.parametrize(
    "data",
    [
        hello_with(b"\x91" * 1_000_000 + b"\0"),
        hello_with(b"\xdd\x0f\xff\xff\xff"),
        hello_with(b"\xdf\x0f\xff\xff\xff"),
        hello_with(b"\xdb\xff\xff\xff\xff"),
        hello_with(b"\xdd\x00\x0f\x00\x00" * 500 + bytes(1 << 20)),
        hello_with(b"\x81\x80\0"),
        hello_with(b"\xc7\x0c\xff" + bytes(4) + b"\x7f" * 8),
        encode(Settled(msgspec.Raw(b"\xdd\x0f\xff\xff\xff"))),
    ],
    ids=["deep", "list", "map", "text", "lists in lists", "map as key", "far date", "typed list"],
)
def test_a_frame_that_claims_more_than_it_holds_takes_little_memory(data):
    tracemalloc.start()
    try:
        with pytest.raises(Undecodable):
            decode_frame(data)
        assert tracemalloc.get_traced_memory()[1] < 4 * MAX_HELLO
    finally:
        tracemalloc.stop()


@settings(max_examples=300)
@given(st.lists(st.sampled_from(SHELL_WORDS), max_size=12).map("".join))
def test_a_template_is_refused_or_holds_each_value_by_reference(command):
    with suppress(ValueError):
        template = parse_template(command, ["v", "n"], ["v"])
        assert template.leading <= {"v", "n"}
        assert template.script.count("${__values[") <= command.count("{v}") + command.count("{n}")
