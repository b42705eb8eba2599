"""The proxy's plain functions."""

import json
import re
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus_schema.mcp import Relay
from services.lib.config.servers import Server
from services.lib.upstreams.launch import prepare, public_name
from services.lib.upstreams.messages import LARGE, read_messages, reply_id
from services.lib.upstreams.pending_request import PendingRequest, Requester, sole_owner
from services.lib.upstreams.prefixes import LONGEST, exposed_name
from services.lib.upstreams.stdio import LineSplitter


@given(st.lists(st.text(min_size=1, max_size=90), unique=True, max_size=8), st.sampled_from([None, "", "p_"]))
def test_names_are_safe_distinct_and_independent_of_the_other_tools(names, prefix):
    server = Server("s", command="x", prefix=prefix)
    exposed = []
    for name in names:
        exposed.append(exposed_name(server, name, exposed))
    assert len(set(exposed)) == len(names)
    assert all(re.fullmatch(rf"[A-Za-z0-9_-]{{1,{LONGEST}}}", name) for name in exposed)
    assert exposed == [exposed_name(server, name, ()) for name in names]


@given(st.lists(st.integers(0, 400), max_size=8), st.integers(1, 500))
def test_lines_are_the_same_however_the_bytes_arrive(lengths, step):
    wanted = [bytes(65 + index % 26 for index in range(length)) for length in lengths]
    seen, data = [], b"".join(line + b"\n" for line in wanted)
    lines = LineSplitter(seen.append, lambda head, tail: seen.append((head, tail)), longest=200)
    for start in range(0, len(data), step):
        lines.feed(data[start : start + step])
    assert seen == [line if len(line) <= 200 else (line[:100], line[-100:]) for line in wanted]


_VALUES = st.recursive(
    st.none() | st.integers(-(2**80), 2**80) | st.floats() | st.text(st.characters(exclude_categories=())),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(_VALUES)
def test_whatever_a_server_writes_can_cross_the_bus(value):
    (message,) = read_messages(json.dumps({"jsonrpc": "2.0", "id": 1, "result": value}).encode())
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(message))["id"] == 1


@given(_VALUES, st.sampled_from([None, 1]), st.booleans())
def test_a_large_message_is_read_like_a_small_one(value, indent, as_text):
    def read(size):
        result = {"content": value, "structuredContent": {"rows": ["é", 1.5], "pad": "x" * size}}
        line = json.dumps({"result": result, "jsonrpc": "2.0", "id": 1}, indent=indent)
        (message,) = read_messages(line if as_text else line.encode())
        if isinstance(structured := message["result"].pop("structuredContent"), bytes):
            assert b"\n" not in structured
            structured = json.loads(structured)
        assert structured == result["structuredContent"]
        return json.dumps(message, sort_keys=True)

    assert read(LARGE) == read(0)


@pytest.mark.parametrize("size", [0, LARGE])
def test_bytes_that_are_not_utf8_are_replaced(size):
    (message,) = read_messages(b'{"id":1,"result":{"structuredContent":{"a":"\xe9%s"}}}' % (b"x" * size))
    assert message["result"] == {"structuredContent": {"a": "\ufffd" + "x" * size}}


@given(st.permutations(["jsonrpc", "id", "result"]))
def test_the_id_of_an_unreadable_reply_is_not_one_from_its_content(order):
    members = {"jsonrpc": "2.0", "id": 7, "result": {"id": 1, "text": "x" * 300, "last": {"id": 2}}}
    line = json.dumps({name: members[name] for name in order}).encode()
    assert reply_id(line, line) == 7


@given(st.lists(st.tuples(st.sampled_from("ab"), st.booleans()), max_size=4), st.sets(st.sampled_from("ab")))
def test_a_message_has_an_owner_only_if_no_other_key_could_have_caused_it(calls, lingering):
    requests = [PendingRequest(id, Requester(key, Relay(), False, print, 0)) for id, (key, _) in enumerate(calls)]
    for pending, (_, parked) in zip(requests, calls, strict=True):
        pending.questions = {"ask": {}} if parked else {}
    owner = sole_owner([*requests, PendingRequest(9, None)], lingering)
    if owner:
        assert {key for key, _ in calls} | lingering == {owner.requester.key}
        assert all(pending.questions for pending in requests if pending is not owner)
    else:
        assert len(calls) != 1 or lingering - {calls[0][0]}


def test_secrets_are_found_wherever_settings_hold_them(tmp_path):
    args = ("--token", "t0ken", "--api-key=k3y-1", "postgres://me:pa55@db/x", "--port", "5432")
    local = prepare(Server("s", "x", args, {"DATA": str(tmp_path), "DEBUG": "true", "PIN_KEY": "1234"}), {})
    assert local.redact(f"t0ken k3y-1 pa55 1234 5432 true {tmp_path}") == f"{'[redacted] ' * 4}5432 true {tmp_path}"
    far = Server("s", url="https://u:p@h.test/mcp?key=qu3ry", headers={"Authorization": "Bearer ${T}"})
    assert prepare(far, {"T": "h3ader"}).redact(["qu3ry", {"a": "h3ader"}]) == ["[redacted]", {"a": "[redacted]"}]
    assert public_name(far) == "h.test"


def test_a_secret_is_masked_however_it_is_escaped():
    secret = 'p@ss"w\\rd/é'
    launch = prepare(Server("s", "x", env={"PASSWORD": secret, "AUTH": "true"}), {})
    said = f"{json.dumps(secret)} {secret!r} {quote(secret, safe='')} true"
    assert launch.redact(said) == "\"[redacted]\" '[redacted]' [redacted] true"
