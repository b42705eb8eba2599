import httpx2
import pytest

from services.lib.net.request_bodies import MAX_BODY
from tests.support.system import eventually, wait_until

HANDSHAKE_REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_sdk_client_reaches_the_local_machine(bridge, mode):
    async with bridge.client(bridge.key()["key"], mode=mode) as client:
        assert (client.protocol_version == "2026-07-28") == (mode == "auto")
        assert "Machine local" in client.instructions
        assert "get_status" in [tool.name for tool in (await client.list_tools()).tools]

        async def is_described():
            """`get_status` waits only briefly for each machine."""
            return "Machine local:\n  OS: " in (await client.call_tool("get_status", {})).content[0].text

        await eventually(is_described)
    assert bridge.records(kind="result", tool="get_status", outcome="ok")


@pytest.mark.parametrize("revision", HANDSHAKE_REVISIONS)
def test_each_older_revision_is_spoken(bridge, revision):
    with httpx2.Client(headers={"accept": "application/json, text/event-stream"}, trust_env=False, timeout=60) as http:

        def send(method, params, **id):
            message = {"jsonrpc": "2.0", "method": method, "params": params, **id}
            return http.post(f"{bridge.url}/k/{bridge.own_key}/mcp", json=message)

        hello = {"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "old", "version": revision}}
        opened = send("initialize", hello, id=1)
        assert opened.json()["result"]["protocolVersion"] == revision
        http.headers["mcp-session-id"] = opened.headers["mcp-session-id"]
        send("notifications/initialized", {})
        assert "grants" in send("tools/call", {"name": "get_status"}, id=2).json()["result"]["content"][0]["text"]
    assert bridge.records(kind="call")[-1]["data"]["client"] == f"old {revision}"


def test_a_key_sees_and_learns_only_what_it_may_use(bridge):
    chat = bridge.key(allow="chat")["key"]
    assert "create_key" not in bridge.tools(chat)
    assert "Machine" not in bridge.call("get_status", chat)
    refused = bridge.call("create_key", chat, label="more")
    assert refused.failed and "lacks the grant 'keys'" in refused
    wait_until(lambda: bridge.records(kind="refusal", tool="create_key", outcome="refused"))
    assert list(bridge.tools(bridge.key(allow="tools")["key"])) == ["get_job"]


def test_a_mistyped_tool_gets_a_hint(bridge):
    assert "Did you mean 'get_status'" in bridge.call("get_stauts")


def test_a_body_past_the_limit_is_refused(bridge):
    answer = httpx2.post(
        f"{bridge.url}/k/{bridge.own_key}/mcp", content=b" " * (MAX_BODY + 1), trust_env=False, timeout=60
    )
    assert answer.status_code == 413
