"""What a server says beside its results reaches the caller that it belongs to, and no other."""

import asyncio
import json
from contextlib import aclosing

import pytest
from mcp import Client, MCPError, types
from mcp.client.sse import sse_client

from bus_schema.mcp_protocol import META, STATELESS_REVISION
from tests.mcp_proxy.support import RawClient, fixture, messages_of, wait_for_tools
from tests.support.system import eventually

SETTINGS = {
    "servers": [
        *(fixture(name, "unruly") for name in ("u", "shared", "left", "cancelled", "revoked")),
        fixture("old", "conformance"),
        fixture("new", "conformance", "--stateless"),
    ]
}
ERAS = pytest.mark.parametrize("revision", ["2025-06-18", STATELESS_REVISION])
MODES = pytest.mark.parametrize("mode", ["legacy", "auto"])
ASKABLE = {"elicitation": {}, "sampling": {}}


@pytest.fixture(scope="module", autouse=True)
def started(bridge):
    unruly = [f"mcp__{name}__echo" for name in ("u", "shared", "left", "cancelled", "revoked")]
    wait_for_tools(bridge, *unruly, "mcp__old__touch", "mcp__new__touch")


async def elicit(context, params):
    return types.ElicitResult(action="accept", content={"name": "Ada"})


async def sample(context, params):
    return types.CreateMessageResult(role="assistant", content=types.TextContent(text="sampled"), model="m")


@MODES
async def test_questions_cross_between_the_eras(bridge, mode):
    async with bridge.client(mode=mode, elicitation_callback=elicit, sampling_callback=sample) as client:
        first, second = json.loads((await client.call_tool("mcp__u__ask", {})).content[0].text)
        assert (first["result"]["content"], second["result"]["content"]["text"]) == ({"name": "Ada"}, "sampled")
        for server in ("old", "new"):
            asked = {"server": server, "tool": "test_elicitation", "args": {"message": "Who?"}}
            assert "Ada" in (await client.call_tool("agent_call_tool", asked)).content[0].text


async def test_a_client_of_the_first_transport_is_served(bridge):
    transport = sse_client(f"{bridge.url}/k/{bridge.own_key}/mcp")
    async with Client(transport, mode="legacy", elicitation_callback=elicit) as client:
        assert "mcp__u__echo" in [tool.name for tool in (await client.list_tools()).tools]
        assert "Ada" in (await client.call_tool("mcp__new__test_elicitation", {"message": "Who?"})).content[0].text


@ERAS
async def test_a_client_that_cannot_answer_is_not_asked(bridge, revision):
    async with RawClient(bridge, revision) as raw_client:
        answers = json.loads(await raw_client.text("mcp__u__ask"))
    assert all("does not support" in answer["error"]["message"] for answer in answers)


async def test_a_client_that_refuses_a_question_ends_the_call(bridge):
    async def refuse(context, params):
        return types.ErrorData(code=-1, message="not now")

    async with bridge.client(mode="legacy", elicitation_callback=refuse) as client:
        result = await client.call_tool("mcp__cancelled__ask", {})
    assert result.is_error and "not now" in result.content[0].text
    await eventually(lambda: bridge.call("mcp__cancelled__cancelled") != "[]")


async def test_only_its_own_caller_can_go_on_with_a_call(bridge):
    other = bridge.key()["key"]
    async with (
        RawClient(bridge, STATELESS_REVISION, capabilities={"elicitation": {}}) as own,
        RawClient(bridge, STATELESS_REVISION, other) as thief,
    ):
        asked = (await own.call("mcp__u__ask"))["result"]
        answers = {name: {"action": "decline"} for name in asked["inputRequests"]}
        again = {"name": "mcp__u__ask", "requestState": asked["requestState"], "inputResponses": answers}
        assert (await thief.ask("tools/call", again))["error"]["code"] == -32602
        assert "decline" in (await own.ask("tools/call", again))["result"]["content"][0]["text"]
        assert (await own.ask("tools/call", again))["error"]["code"] == -32602


async def test_what_cannot_be_tied_to_one_call_reaches_nobody(bridge, tmp_path):
    mine, theirs = tmp_path / "mine", tmp_path / "theirs"
    other = bridge.key()["key"]
    async with (
        RawClient(bridge, capabilities=ASKABLE) as one,
        RawClient(bridge, key=other, capabilities=ASKABLE) as two,
    ):

        def hold(raw_client, gate, token, **more):
            arguments = {"name": str(gate)} | more
            call = {"name": "mcp__shared__hold", "arguments": arguments, "_meta": {"progressToken": token}}
            return asyncio.create_task(raw_client.post("tools/call", call))

        asking, waiting = hold(one, mine, "one", ask=True), hold(two, theirs, "two")
        await eventually(lambda: mine.exists() and theirs.exists())
        await one.call("mcp__shared__open_gate", name=str(mine))
        progress, result = messages_of(await asking)
        await two.call("mcp__shared__open_gate", name=str(theirs))
        heard = messages_of(await waiting)
    assert progress["params"] == {"progressToken": "one", "progress": 1, "total": 2}
    assert "can't tell which one call" in result["result"]["content"][0]["text"]
    assert heard[0]["params"]["progressToken"] == "two" and str(mine) not in json.dumps(heard)


async def test_a_question_from_a_call_that_was_given_up_does_not_reach_the_next_caller(bridge, tmp_path):
    gate, last = tmp_path / "gate", tmp_path / "last"
    async with (
        RawClient(bridge, STATELESS_REVISION, bridge.key()["key"]) as gone,
        RawClient(bridge, STATELESS_REVISION, None, ASKABLE) as raw_client,
    ):
        given_up = asyncio.create_task(gone.call("mcp__left__hold", name=str(gate), ask=True))
        await eventually(gate.exists)
        given_up.cancel()
        await eventually(lambda: str(gate) in bridge.call("mcp__left__cancelled"))
        waiting = asyncio.create_task(raw_client.call("mcp__left__hold", name=str(last)))
        await eventually(last.exists)
        assert bridge.call("mcp__left__open_gate", name=str(gate)) == "opened"
        assert bridge.call("mcp__left__open_gate", name=str(last)) == "opened"
        assert (await waiting)["result"]["content"][0]["text"] == str(last)


async def test_a_cancellation_in_a_session_reaches_the_server(bridge, tmp_path):
    gate = tmp_path / "gate"
    async with RawClient(bridge) as raw_client:
        call = asyncio.create_task(raw_client.call("mcp__cancelled__hold", name=str(gate)))
        await eventually(gate.exists)
        assert (await raw_client.post("notifications/cancelled", {"requestId": 1}, id=None)).status_code == 202
        assert (await call)["error"]["code"] == -32800
    await eventually(lambda: str(gate) in bridge.call("mcp__cancelled__cancelled"))


@ERAS
async def test_a_reply_is_a_stream_only_when_there_is_something_to_tell(bridge, revision):
    async with RawClient(bridge, revision) as raw_client:
        meta = {"progressToken": 0}
        if revision == STATELESS_REVISION:
            meta[f"{META}logLevel"] = "warning"
        else:
            await raw_client.ask("logging/setLevel", {"level": "warning"})
        quiet = await raw_client.post("tools/call", {"name": "mcp__u__echo", "_meta": meta})
        log, progress, _ = messages_of(await raw_client.post("tools/call", {"name": "mcp__u__talk", "_meta": meta}))
        raw_client.http.headers["accept"] = "application/json"
        plain = await raw_client.post("tools/call", {"name": "mcp__u__talk", "_meta": meta})
    assert quiet.headers["content-type"] == plain.headers["content-type"] == "application/json"
    assert log["params"] == {"level": "error", "data": "trouble"}
    assert progress["params"]["progressToken"] == 0


async def listening(raw_client, **wanted):
    if raw_client.revision == STATELESS_REVISION:
        events = raw_client.events(raw_client.request("subscriptions/listen", {"notifications": wanted}))
        assert (await anext(events))["params"]["notifications"] == wanted
        return events
    await raw_client.ask("tools/list")
    for uri in wanted.get("resourceSubscriptions", ()):
        assert (await raw_client.ask("resources/subscribe", {"uri": uri}))["result"] == {}
    return raw_client.events(raw_client.http.build_request("GET", "/mcp"))


@ERAS
async def test_a_new_tool_is_announced(bridge, revision):
    async with (
        RawClient(bridge, revision) as raw_client,
        aclosing(await listening(raw_client, toolsListChanged=True)) as events,
    ):
        await raw_client.call("mcp__u__grow", name=revision)
        assert (await anext(events))["method"] == "notifications/tools/list_changed"
        assert await raw_client.text(f"mcp__u__{revision}") == "new"


@ERAS
@pytest.mark.parametrize("server", ["old", "new"])
async def test_a_watched_resource_is_announced(bridge, revision, server):
    uri = "test://watched-resource"
    key = bridge.key("--tools", f"mcp__{server}__*")["key"]
    async with (
        RawClient(bridge, revision, key) as raw_client,
        aclosing(await listening(raw_client, resourceSubscriptions=[uri])) as events,
    ):
        await raw_client.call(f"mcp__{server}__touch", uri=uri)
        event = await anext(events)
    assert (event["method"], event["params"]["uri"]) == ("notifications/resources/updated", uri)


async def test_an_update_before_a_stream_opens_is_told_though_another_client_heard_it(bridge):
    uri, key = "test://static-text", bridge.key("--tools", "mcp__old__*")["key"]
    async with (
        RawClient(bridge, STATELESS_REVISION, key) as early,
        RawClient(bridge, key=key) as late,
        aclosing(await listening(early, resourceSubscriptions=[uri])) as open_events,
        aclosing(await listening(late, resourceSubscriptions=[uri])) as unopened_events,
        asyncio.timeout(30),
    ):
        await early.call("mcp__old__touch", uri=uri)
        for events in (open_events, unopened_events):
            assert (await anext(events))["params"]["uri"] == uri


@MODES
async def test_prompts_resources_and_completion(bridge, mode):
    async with bridge.client(mode=mode) as client:
        name = "mcp__old__test_prompt_with_arguments"
        assert name in [prompt.name for prompt in (await client.list_prompts()).prompts]
        prompt = await client.get_prompt(name, {"arg1": "a", "arg2": "b"})
        assert prompt.messages[0].content.text == "arg1='a', arg2='b'"
        found = await client.complete(types.PromptReference(name=name), {"name": "arg1", "value": ""})
        assert found.completion.values == ["test_prompt_with_arguments"]
        assert len((await client.list_resources()).resources) == 3
        assert (await client.read_resource("test://template/7/data")).contents[0].text == "Data for ID: 7"
        with pytest.raises(MCPError) as missing:
            await client.read_resource("test://nothing")
        assert missing.value.code == (-32002 if mode == "legacy" else -32602)
    assert bridge.records(kind="call", tool="resources/read", args={"uri": "test://template/7/data", "server": "old"})
    assert bridge.records(kind="result", tool="prompts/get", outcome="ok")


@pytest.mark.parametrize(
    ("allow", "limits"), [("read", []), ("servers", ["--machines", "elsewhere"]), ("servers", ["--tools", "*__touch"])]
)
async def test_prompts_and_resources_obey_a_keys_limits(bridge, allow, limits):
    key = bridge.key(*limits, allow=allow)
    async with RawClient(bridge, STATELESS_REVISION, key["key"]) as raw_client:
        listed = (await raw_client.ask("resources/list"))["result"]
        assert (listed["resources"], listed["cacheScope"]) == ([], "private")
        assert (await raw_client.ask("prompts/list"))["result"]["prompts"] == []
        assert "error" in await raw_client.ask("resources/read", {"uri": "test://static-text"})
        assert "error" in await raw_client.ask("prompts/get", {"name": "mcp__old__test_simple_prompt"})
    assert len(bridge.records(kind="refusal", key=key["id"])) == 2


async def test_a_pause_stops_prompts_and_resources(bridge):
    bridge.cli("pause")
    try:
        async with RawClient(bridge) as raw_client:
            for method, params in [
                ("resources/list", {}),
                ("resources/read", {"uri": "test://static-text"}),
                ("prompts/get", {"name": "mcp__old__test_simple_prompt"}),
            ]:
                assert "paused" in (await raw_client.ask(method, params))["error"]["message"]
    finally:
        bridge.cli("resume")


async def test_revoking_a_key_ends_its_stream_and_its_call_that_waits_for_input(bridge):
    key = bridge.key()
    async with RawClient(bridge, STATELESS_REVISION, key["key"], ASKABLE) as raw_client:
        assert "inputRequests" in (await raw_client.call("mcp__revoked__ask"))["result"]
        events = await listening(raw_client, toolsListChanged=True)
        bridge.cli("key", "revoke", key["id"])
        assert [event async for event in events] == []
    await eventually(lambda: bridge.call("mcp__revoked__cancelled") != "[]")
