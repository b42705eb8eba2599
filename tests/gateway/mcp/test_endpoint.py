"""The gateway's MCP endpoint, on the wire."""

import asyncio
import json

import pytest

from bus_schema.mcp_protocol import HANDSHAKE_REVISIONS, STATELESS_REVISION
from services.gateway.mcp.response import MAX_BACKLOG_BYTES, McpResponse
from services.gateway.mcp.sessions import SESSIONS_PER_KEY, Handshake, Sessions
from tests.mcp_proxy.support import RawClient
from tests.support.system import eventually

JSON = {"content-type": "application/json"}


def test_the_revisions_are_the_sdks():
    from mcp_types.version import KNOWN_PROTOCOL_VERSIONS

    assert (*HANDSHAKE_REVISIONS, STATELESS_REVISION) == KNOWN_PROTOCOL_VERSIONS


@pytest.mark.parametrize("revision", [*HANDSHAKE_REVISIONS, STATELESS_REVISION])
async def test_every_revision_works_by_post_and_json_alone(bridge, revision):
    from mcp_types.methods import validate_server_result

    async with RawClient(bridge, revision) as raw_client:
        for method, params in [("tools/list", {}), ("prompts/list", {}), ("tools/call", {"name": "get_status"})]:
            for path in ("/mcp", "/mcp/"):
                response = await raw_client.post(method, params, path=path)
                assert (response.status_code, response.headers["content-type"]) == (200, "application/json")
                assert response.headers["cache-control"] == "no-store"
                validate_server_result(method, revision, response.json()["result"])


async def test_the_prompts_of_a_worker_follow_its_grant(bridge):
    async with RawClient(bridge) as raw_client, RawClient(bridge, key=bridge.key(allow="read")["key"]) as reader:

        async def prompts():
            return (await raw_client.ask("prompts/list"))["result"]["prompts"]

        prompt = (await eventually(prompts))[0]
        asked = {"name": prompt["name"], "arguments": {each["name"]: "x" for each in prompt.get("arguments", ())}}
        assert (await raw_client.ask("prompts/get", asked))["result"]["messages"]
        assert (await reader.ask("prompts/get", asked))["error"]["code"] == -32602


async def test_a_session_outlives_the_gateway(bridge):
    async with RawClient(bridge) as raw_client:
        bridge.kill("gateway")
        bridge.wait_healthy()
        assert "Machine local" in await raw_client.text("get_status")
        assert bridge.records(kind="call", tool="get_status")[-1]["data"]["client"] == "wire 1"
        events = raw_client.events(raw_client.http.build_request("GET", "/mcp"))
        assert (await anext(events))["method"] == "notifications/tools/list_changed"
        await events.aclose()
        assert (await raw_client.http.delete("/mcp")).status_code == 200
        assert (await raw_client.post("ping")).status_code == 404
        raw_client.http.headers["mcp-session-id"] = "from-another-program"
        assert (await raw_client.post("ping")).status_code == 404
        assert "result" in await raw_client.ask("initialize", {"protocolVersion": "1999-01-01"})


def test_one_key_crowds_out_no_other_keys_sessions():
    sessions = Sessions()
    id, kept = sessions.open("quiet", Handshake())
    opened = [sessions.open("busy", Handshake()) for _ in range(SESSIONS_PER_KEY + 1)]
    assert sessions.find("quiet", id) is kept
    assert sessions.find("busy", opened[1][0]) is opened[1][1]
    assert sessions.find("busy", opened[0][0]) not in (None, opened[0][1])
    assert sessions.find("busy", id) is not kept


async def test_batches_are_served_in_the_revision_that_has_them(bridge):
    batch = [{"jsonrpc": "2.0", "id": id, "method": "ping"} for id in (1, "b")]
    async with RawClient(bridge, "2025-03-26") as old, RawClient(bridge) as new:
        assert [answer["id"] for answer in (await old.http.post("/mcp", json=batch)).json()] == [1, "b"]
        assert (await old.http.post("/mcp", json=batch * 17)).status_code == 400
        assert (await new.http.post("/mcp", json=batch)).status_code == 400


def call_with(arguments):
    params = '{"name":"agent_call_tool","arguments":' + arguments + "}"
    return ('{"jsonrpc":"2.0","id":1,"method":"tools/call","params":' + params + "}").encode()


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"", 400, -32700),
        (b"\xff\xfe{", 400, -32700),
        (b"7", 400, -32600),
        (b'{"jsonrpc":"2.0","id":1}', 400, -32600),
        (b'{"jsonrpc":"2.0","id":{},"method":"ping"}', 400, -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"nothing"}', 200, -32601),
        (b'{"jsonrpc":"2.0","id":1,"method":"resources/read","params":{"uri":1}}', 200, -32602),
        (b'{"jsonrpc":"2.0","id":1,"method":"logging/setLevel","params":{"level":"loud"}}', 200, -32602),
        (call_with(json.dumps({"args": {"n": 2**70}})), 400, -32700),
        (call_with("[1]"), 200, -32602),
        (call_with("[" * 100_000), 400, -32700),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_bad_input_gets_a_json_rpc_error(bridge, body, status, code):
    async with RawClient(bridge) as raw_client:
        response = await raw_client.http.post("/mcp", content=body, headers=JSON)
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)


async def test_bytes_sent_count_as_use(bridge):
    key = bridge.key(label="counted")
    async with RawClient(bridge, STATELESS_REVISION, key["key"]) as raw_client:
        size = len((await raw_client.post("tools/list")).content)
    async with bridge.bus() as bus:

        async def counted():
            return int(await bus.read("HGET", f"hawser:gateway:use:{key['id']}", "bytes") or 0) > size

        await eventually(counted)


def test_the_four_tools_stay_small(bridge):
    tools = [each for name, each in bridge.tools().items() if name.startswith("agent_")]
    assert len(tools) == 4 and len(json.dumps(tools, separators=(",", ":"))) < 4 * 450


async def test_a_refusal_names_its_request_and_revisions_must_agree(bridge):
    async with RawClient(bridge, STATELESS_REVISION) as raw_client:
        refused = await raw_client.http.post(
            "/mcp", json={"jsonrpc": "2.0", "id": "a", "method": "ping", "params": [1]}
        )
        assert (refused.status_code, refused.json()["id"]) == (400, "a")
        raw_client.http.headers["mcp-protocol-version"] = HANDSHAKE_REVISIONS[1]
        assert (await raw_client.ask("tools/list"))["error"]["code"] == -32020


async def test_a_slow_reader_loses_notes_past_a_size_but_no_answer():
    reading, sent = asyncio.Event(), []

    async def send(message):
        await reading.wait()
        sent.append(message.get("body", b""))

    response = McpResponse(None, send, can_stream=True)
    for _ in range(20):
        response.notify({"note": "x" * (MAX_BACKLOG_BYTES // 4)})
    answers = asyncio.gather(*(response.deliver({"answer": "x" * MAX_BACKLOG_BYTES}) for _ in range(2)))
    await asyncio.sleep(0)
    assert not answers.done()
    reading.set()
    await answers
    await response.finish({"result": 1})
    assert [body.split(b'"')[1] for body in sent if body] == [b"note"] * 4 + [b"answer"] * 2 + [b"result"]
