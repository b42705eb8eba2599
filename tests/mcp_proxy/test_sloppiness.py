"""Arguments, definitions, results and transports as clients and servers really get them wrong."""

import asyncio
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from services.lib.config.servers import Server
from services.lib.tools import Failed, Invalid, NotStarted
from services.lib.tools.coerce_arguments import coerce_arguments
from services.lib.upstreams.coerce_arguments import coerce_for_server
from services.lib.upstreams.connection import Connection
from services.lib.upstreams.dial import dial
from services.lib.upstreams.launch import prepare
from services.lib.upstreams.normalize import normalize_item, normalize_result

INTEGER, TEXT, NULL = {"type": "integer"}, {"type": "string"}, {"type": "null"}
LEFT_OUT = object()
DEFS = {"Row": {"type": "object", "properties": {"n": INTEGER}}, "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}] * 2}}


def holding(schema):
    return {"type": "object", "properties": {"a": schema}, "$defs": DEFS}


@pytest.mark.parametrize("read", [coerce_arguments, coerce_arguments])
@pytest.mark.parametrize(
    ("kind", "sent", "meant"),
    [
        ("integer", "+2", 2),
        ("integer", "02", 2),
        ("number", "1.5", 1.5),
        ("boolean", 1, True),
        ("boolean", "0", False),
        ("object", '{"k": 1}', {"k": 1}),
        ("string", "null", "null"),
        ("string", 7, "7"),
        *(("integer", nothing, LEFT_OUT) for nothing in ("", None, "null", "None", "undefined")),
    ],
)
def test_own_and_servers_tools_read_arguments_alike(read, kind, sent, meant):
    assert repr(read(holding({"type": kind}), {"a": sent})) == repr({} if meant is LEFT_OUT else {"a": meant})


@pytest.mark.parametrize(("kind", "sent"), [("boolean", 2), ("integer", "9" * 20), ("array", f"[{10**30}]")])
def test_a_value_with_no_reading_is_refused_or_left_to_the_server(kind, sent):
    with pytest.raises(Invalid, match="'a' must be"):
        coerce_arguments(holding({"type": kind}), {"a": sent})
    assert coerce_for_server(holding({"type": kind}), {"a": sent}) == {"a": sent}


def test_cursors_filler_is_ignored():
    assert coerce_arguments({"type": "object"}, {"random_string": "x"}) == {}


@pytest.mark.parametrize(
    ("schema", "sent", "meant"),
    [
        ({"anyOf": [INTEGER, NULL]}, "5", 5),
        ({"anyOf": [INTEGER, NULL]}, None, None),
        ({"anyOf": [INTEGER, NULL]}, "null", None),
        ({"anyOf": [INTEGER, {}]}, "5", "5"),
        ({"type": ["integer", "string"]}, "5", "5"),
        (INTEGER | {"nullable": True}, None, None),
        (TEXT, "", ""),
        (TEXT | {"enum": ["x"]}, "", LEFT_OUT),
        ({"type": "array"}, "a,b", "a,b"),
        ({"allOf": [{"$ref": "#/$defs/Row"}]}, '{"n": "1"}', {"n": 1}),
        ({"type": "array", "items": {"$ref": "#/$defs/Row"}}, [{"n": "1"}, {"n": None}], [{"n": 1}, {}]),
        ({"$ref": "#/$defs/Loop"}, "5", "5"),
    ],
)
def test_only_what_a_servers_schema_forbids_is_changed(schema, sent, meant):
    assert coerce_for_server(holding(schema), {"a": sent}) == ({} if meant is LEFT_OUT else {"a": meant})


_WORDS = st.sampled_from(["type", "properties", "items", "required", "anyOf", "enum", "$ref", "content", "a"])
_JUNK = st.recursive(
    st.sampled_from([None, True, 1, "", "1", "#", "#/a/0", "object", "array", "string"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_WORDS, inner, max_size=4),
    max_leaves=12,
)


@given(st.dictionaries(_WORDS, _JUNK), _JUNK)
def test_any_schema_is_listed_in_a_form_that_clients_take(schema, value):
    tool = normalize_item({"name": "t", "inputSchema": schema, "outputSchema": schema})
    assert all(isinstance(each, dict) for each in tool["inputSchema"].get("properties", {}).values())
    assert all(isinstance(each, str) for each in tool["inputSchema"].get("required", []))
    assert coerce_for_server(holding(schema), {"a": value, "b": value})["b"] == value


@pytest.mark.parametrize(
    ("member", "kept"),
    [
        ({"$ref": "#/$defs/Row"}, True),
        ({"enum": [{"$ref": "#/gone"}]}, True),
        ({"$ref": "#/$defs/Gone"}, False),
        ({"items": {"type": "int"}}, False),
        ({"properties": {"type": "string"}}, False),
        ({"required": None}, False),
    ],
)
def test_an_output_schema_that_clients_cannot_compile_is_left_out(member, kept):
    assert ("outputSchema" in normalize_item({"name": "t", "outputSchema": holding(member)})) == kept


def test_nulls_go_from_the_protocols_members_and_stay_in_data():
    data = {"structuredContent": {"content": None}, "_meta": {"a": None}}
    block = {"type": "resource", "resource": {"uri": "a:b", "mimeType": None}, "annotations": None}
    normal = {"type": "resource", "resource": {"uri": "a:b"}}
    assert normalize_result({"content": [block], "isError": None} | data) == {"content": [normal]} | data
    assert normalize_item({"name": "p", "arguments": [{"name": "a", "required": None}]})["arguments"] == [{"name": "a"}]


def connect(server, folder):
    connection = Connection(print, dict)
    return connection, dial(connection, server, prepare(server, {}), folder, dict)


async def test_a_logged_copy_yields_to_the_reply_and_a_last_line_needs_no_end(tmp_path):
    script = """
import json, os, sys
for request in map(json.loads, sys.stdin):
    def reply(word):
        return json.dumps({"jsonrpc": "2.0", "id": request.get("id"), "result": {"word": word}})
    if request["method"] == "last":
        sys.exit(print(reply("last"), end=""))
    os.write(1, f"sending {reply('copy')}\\n{reply('true')}\\n".encode())
"""
    connection, dialling = connect(Server("s", sys.executable, ("-c", script)), tmp_path)
    async with dialling:
        assert await connection.ask("first", {}, 60) == {"word": "true"}
        assert await connection.ask("last", {}, 60) == {"word": "last"}


class Forgetful(BaseHTTPRequestHandler):
    """Shakes hands, and answers each later request with the status that is its method. `/page` is a web page."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        answer = {"jsonrpc": "2.0", "id": request.get("id"), "result": {"protocolVersion": "2025-06-18"}}
        self.answer(int(request["method"]) if request["method"].isdigit() else 200, json.dumps(answer))

    def do_GET(self):
        self.answer(200, "")

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("mcp-session-id", "1")
        self.end_headers()
        self.wfile.write(b"<html>" if self.path == "/page" else body.encode())

    def log_message(self, *_):
        pass


async def test_each_way_to_say_that_a_session_is_gone_leads_to_a_new_one(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Forgetful) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            for status in ("401", "404", "410"):
                connection, dialling = connect(Server("s", url=url), tmp_path)
                async with dialling:
                    with pytest.raises(NotStarted):
                        await connection.ask(status, {}, 60)
                    assert connection.lost.done()
            with pytest.raises(Failed, match="does not speak MCP"):
                await connect(Server("s", url=f"{url}/page"), tmp_path)[1].__aenter__()
        finally:
            await asyncio.to_thread(server.shutdown)
