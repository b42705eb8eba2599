"""Faults that users of other proxies have reported."""

import asyncio
import json
import re

import psutil
import pytest

from bus_schema.mcp_protocol import STATELESS_REVISION
from services.lib.upstreams.messages import MAX_MESSAGE
from tests.mcp_proxy.support import RawClient, fixture, wait_for_tools
from tests.support.system import eventually, wait_until

SETTINGS = {
    "servers": [
        {"name": "missing", "command": "no-such-program-anywhere"},
        fixture("deaf", "unruly", "--deaf", timeout_sec=600),
        fixture("u", "unruly"),
        fixture("chatty", "unruly", "--chatty"),
        fixture("paged", "unruly", "--paged"),
        fixture("endless", "unruly", "--endless"),
        fixture("many", "unruly", "--many", listed=False),
        fixture("hasty", "unruly", prefix="", include=["hold", "cancelled", "read_file"]),
    ]
}


@pytest.fixture(scope="module", autouse=True)
def started(bridge):
    wait_for_tools(bridge, "hold", *(f"mcp__{name}__echo" for name in ("u", "chatty", "paged", "endless")))
    wait_until(lambda: "many: ready" in bridge.call("agent_list_servers"))  # Its start must not count as a leak.


def states(bridge):
    return {each["name"]: each for each in bridge.json("servers")}


def test_noise_on_stderr_and_stdout_is_skipped_and_bounded(bridge):
    proxy = psutil.Process(bridge.pid("mcp_proxy"))
    before = proxy.memory_info().rss
    for number in range(60):
        assert json.loads(bridge.call("mcp__chatty__echo", n=number)) == {"n": number}
    assert proxy.memory_info().rss - before < 20 << 20
    assert "starting up" in (bridge.home / "logs" / "mcp_proxy.log").read_text()


def test_a_large_reply_arrives_and_one_past_the_cap_fails_alone(bridge):
    assert bridge.call("mcp__u__large", size=2_000_000) == "y" * 2_000_000
    pid, refused = bridge.call("mcp__u__pid"), bridge.call("mcp__u__large", size=MAX_MESSAGE)
    assert refused.failed and "over 24 MiB" in refused
    assert bridge.call("mcp__u__pid") == pid


@pytest.mark.parametrize("revision", ["2025-06-18", STATELESS_REVISION])
async def test_large_structured_content_arrives_unchanged(bridge, revision):
    rows = {"rows": [{"n": number, "name": "é"} for number in range(10_000)]}
    async with RawClient(bridge, revision) as raw_client:
        answer = await raw_client.call("mcp__u__give", result={"content": [], "structuredContent": rows})
    assert answer["result"]["structuredContent"] == rows


def test_one_of_a_thousand_unlisted_tools_is_found_and_called(bridge):
    wait_until(lambda: bridge.call("agent_call_tool", server="many", tool="widget_777") == "777")
    found = bridge.call("agent_list_tools", query="widget kind777")
    assert found.startswith("many widget_777: Makes kind777\n") and len(found) < 11_000
    offset = re.search(r"offset=(\d+)\]$", bridge.call("agent_list_tools", server="many", query="widget"))[1]
    assert bridge.call("agent_list_tools", server="many", query="widget", offset=offset).startswith(
        f"many widget_{offset}:"
    )
    assert "Name both" in bridge.call("agent_call_tool", server="", tool="pid")


def test_paged_lists_are_walked_and_a_repeated_cursor_ends_the_walk(bridge):
    tools = bridge.tools()
    assert [name for name in tools if "paged" in name] == [f"mcp__paged__{each}" for each in ("echo", "pid", "media")]
    assert not any(bridge.call(name).failed for name in tools if "paged" in name)
    assert [name for name in tools if "endless" in name] == ["mcp__endless__echo"]


def test_a_server_that_dies_mid_call_is_reported_and_the_call_is_not_replayed(bridge, tmp_path):
    pid, mark = bridge.call("mcp__u__pid"), tmp_path / "mark"
    failure = bridge.call("mcp__u__die", mark=str(mark))
    assert failure.failed and "exited with code 7" in failure and "the roof fell in" in failure
    assert "exited with code 7" in bridge.call("agent_list_servers")
    assert bridge.call("mcp__u__pid").isdigit() and bridge.call("mcp__u__pid") != pid
    assert mark.read_text() == "ran\n"
    wait_until(lambda: len(bridge.records(kind="server", tool="u", outcome="ready")) >= 2)


def test_a_dead_server_comes_back_without_a_call(bridge):
    pid = states(bridge)["paged"]["pid"]
    psutil.Process(pid).kill()
    wait_until(lambda: states(bridge)["paged"]["pid"] not in (0, pid))
    assert "killed by signal 9" in states(bridge)["paged"]["detail"]


@pytest.mark.parametrize("revision", ["2025-06-18", STATELESS_REVISION])
@pytest.mark.parametrize("one_client", [True, False])
async def test_overlapping_calls_with_one_id_each_get_their_own_answer(bridge, tmp_path, revision, one_client):
    gate = tmp_path / "gate"
    async with RawClient(bridge, revision) as first, RawClient(bridge, revision) as other:
        second = first if one_client else other
        slow = asyncio.create_task(first.text("mcp__u__hold", name=str(gate)))
        await eventually(gate.exists)
        assert await second.text("mcp__u__echo", a=1) == '{"a": 1}'
        assert await second.text("mcp__u__open_gate", name=str(gate)) == "opened"
        assert await slow == str(gate)


async def test_many_callers_at_once_are_kept_apart(bridge):
    async with RawClient(bridge) as raw_client:
        answers = await asyncio.gather(*(raw_client.text("mcp__u__echo", n=number) for number in range(64)))
    assert [json.loads(answer)["n"] for answer in answers] == list(range(64))


async def test_results_definitions_and_errors_are_unchanged(bridge):
    result = {"content": [{"type": "text", "text": "é", "own": 1}], "structuredContent": {"a": None}, "_meta": {"b": 2}}
    odd = {"empty": "", "null": None, "number": "5", "request_id": "x", "background": True}
    async with RawClient(bridge) as raw_client:
        assert (await raw_client.call("mcp__u__give", result=result))["result"] == result
        assert json.loads(await raw_client.text("mcp__u__echo", **odd)) == odd
        blocks = (await raw_client.call("mcp__u__media"))["result"]["content"]
        error = (await raw_client.call("mcp__u__refuse"))["error"]
    assert [block.get("mimeType") for block in blocks] == [None, "image/png", "audio/wav"]
    assert blocks[1]["data"].startswith("iVBORw0KGgo") and blocks[2]["data"].startswith("UklGR")
    assert error == {"code": -32050, "message": "no good: None", "data": {"hint": 1}}
    assert bridge.call("mcp__u__locate", machine="mine") == "mine"
    assert bridge.tools()["mcp__u__echo"] == {
        "name": "mcp__u__echo",
        "description": "echo",
        "inputSchema": {"type": "object"},
        "annotations": {"readOnlyHint": True},
        "extra": {"a": None},
    }


async def test_arguments_are_coerced_to_a_servers_schema_however_they_come(bridge):
    assert bridge.call("mcp__u__count", n="5", all="") == '{"n": 5}'
    assert bridge.call("agent_call_tool", server="u", tool="count", args={"all": "false"}) == '{"all": false}'
    async with RawClient(bridge) as raw_client:
        for sent, meant in [('{"n": 1}', '{"n": 1}'), ("", "{}"), ([], "{}")]:
            answer = await raw_client.ask("tools/call", {"name": "mcp__u__count", "arguments": sent})
            assert answer["result"]["content"][0]["text"] == meant
        assert "error" in await raw_client.ask("tools/call", {"name": "mcp__u__count", "arguments": '{"n": '})


async def test_an_error_that_is_only_text_keeps_it(bridge):
    async with RawClient(bridge) as raw_client:
        answer = await raw_client.call("mcp__u__raw", line='{"jsonrpc":"2.0","id":%d,"error":"no disk"}')
    assert answer["error"]["message"] == "no disk"


def test_long_names_are_shortened_apart(bridge):
    names = [name for name in bridge.tools() if name.startswith("mcp__u__long")]
    assert all(re.fullmatch(r"[\w-]{1,51}", name) for name in names)
    assert [bridge.call(name) for name in names] == ["a", "b"]


def test_no_server_takes_the_name_of_a_built_in_tool(bridge):
    (renamed,) = wait_until(lambda: [name for name in bridge.tools() if name.startswith("read_file_")])
    assert bridge.call(renamed) == "ok"
    wait_until(lambda: "path" in bridge.tools()["read_file"]["inputSchema"].get("properties", ()))


def test_one_bad_definition_hides_no_other(bridge):
    tools = bridge.tools()
    assert "mcp__u__malformed" not in tools
    assert tools["mcp__u__lax"]["inputSchema"] == {"type": "object", "properties": {}}
    assert "title" not in tools["mcp__u__lax"]
    assert tools["mcp__u__vast"]["inputSchema"]["properties"]["n"]["maximum"] == 2**70
    assert tools["mcp__u__defs"]["inputSchema"]["$defs"] == {"P": {"type": "string"}}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('{"jsonrpc":"2.0","id":%d,"result":{"content":[{"type":"text","text":"cut \\ud83d"}],"n":NaN}}', "cut ?"),
        ('{"jsonrpc":"2.0","id":"%d","result":{"content":[{"type":"text","text":"by name"}]}}\r', "by name"),
        ('\x1b[0mLoading {"a... {"jsonrpc":"2.0","id":%d,"result":{"content":"amid","isError":null}}done', "amid"),
        ('{"jsonrpc":"2.0","method":"x"}{"jsonrpc":"2.0","id":%d,"result":{"content":"glued"}}', "glued"),
        ('{"jsonrpc":"2.0","id":%d,"result":{"content":[', "not valid JSON"),
        ('{"jsonrpc":"2.0","id":%d,"result":{"content":[1],"isError":true}}', None),
    ],
)
async def test_a_sloppy_reply_still_ends_its_call(bridge, line, said):
    async with RawClient(bridge) as raw_client:
        content = (await raw_client.call("mcp__u__raw", line=line))["result"]["content"]
    assert said in content[0]["text"] if said else content == [1]


def test_broken_and_silent_servers_are_shown_and_hold_up_nothing(bridge):
    found = states(bridge)
    assert (found["missing"]["state"], found["deaf"]["state"]) == ("failed", "not_started")
    assert "missing: failed, 0 tools\n  The program 'no-such-program-anywhere' was" in bridge.call("agent_list_servers")
    assert "was not found" in bridge.call("agent_call_tool", server="missing", tool="any")
    wait_until(lambda: "missing (failed, 0 tools)" in bridge.call("get_status"))


def test_a_call_past_its_time_is_cancelled(bridge, tmp_path):
    settings = json.loads(json.dumps(SETTINGS))
    settings["servers"][-1] |= {"timeout_sec": 0.2, "prefix": "hasty_"}
    bridge.configure(settings)
    wait_for_tools(bridge, "hasty_hold")
    late = bridge.call("hasty_hold", name=str(tmp_path / "gate"))
    assert late.failed and "did not answer in 0.2 s" in late
    wait_until(lambda: str(tmp_path) in bridge.call("hasty_cancelled"))
