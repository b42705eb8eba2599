"""`hawser stdio`, with the SDK's client."""

import asyncio
import json
import socket

import pytest
from mcp import Client, StdioServerParameters

from services.cli.client.stdio.bridge import start_bridge
from services.lib.net.gateway_client import is_healthy
from tests.support.public_address import HELLO
from tests.support.system import wait_until


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_it_starts_the_last_bridge_and_outlasts_restarts(new_bridge, tmp_path, mode):
    bridge = new_bridge()
    (chosen := bridge.root / "chosen").mkdir()
    bridge.start("--root", chosen)
    (chosen / "note.txt").write_text("from the project")
    guide = bridge.json("connect", "claude-desktop", "--allow", "read")
    server = json.loads(guide["steps"][0]["paste"])["mcpServers"]["hawser"]
    bridge.stop()

    async def read(client):
        return (await client.call_tool("read_file", {"path": "note.txt"})).content[0].text

    try:
        async with Client(StdioServerParameters(**server, cwd=tmp_path), mode=mode) as client:
            names = [tool.name for tool in (await client.list_tools()).tools]
            assert "read_file" in names and "write_file" not in names
            assert "from the project" in await read(client)
            bridge.kill("gateway")
            assert all("from the project" in text for text in await asyncio.gather(read(client), read(client)))
            bridge.cli("down")
            bridge.start("--root", chosen)
            assert "from the project" in await read(client)
            bridge.cli("key", "revoke", guide["id"])
            with pytest.raises(Exception, match="revoked"):
                await read(client)
        wait_until(lambda: is_healthy(bridge.url))
    finally:
        bridge.cli("down", check=False)


def test_it_never_serves_the_folder_that_it_happens_to_be_in(new_bridge):
    bridge = new_bridge()
    done = bridge.cli("stdio", input='{"jsonrpc":"2.0","id":7,"method":"initialize","params":{}}\n')
    answer = json.loads(done.stdout)
    assert answer["id"] == 7 and "hawser up" in answer["error"]["message"] and not is_healthy(bridge.url)


def test_it_says_why_the_bridge_could_not_start(new_bridge):
    bridge = new_bridge()
    bridge.configure({"files": {"roots": [str(bridge.root)]}})
    with socket.create_server(("127.0.0.1", bridge.port)):
        done = bridge.cli("stdio", input=json.dumps(HELLO))
    assert "--port" in json.loads(done.stdout)["error"]["message"]


def test_a_bridge_that_another_client_has_just_started_will_do(bridge, monkeypatch):
    monkeypatch.setenv("HAWSER_HOME", str(bridge.home))
    gateway = bridge.pid("gateway")
    start_bridge()
    assert bridge.pid("gateway") == gateway


def test_piped_lines_are_all_answered_and_bad_ones_too(bridge):
    call = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "get_status", "arguments": {}}}
    lines = [
        "\ufeff" + json.dumps(HELLO),
        '{"jsonrpc":"2.0","method":"notifications/initialized"}',
        "not json",
        "[" * 100_000,
        json.dumps(call | {"id": "big", "params": {"name": "get_status", "arguments": {"n": 10**30}}}),
        json.dumps(call | {"id": 2}),
    ]
    answers = [json.loads(line) for line in bridge.cli("stdio", input="\r\n".join(lines)).stdout.splitlines()]
    outcomes = sorted((str(each["id"]), "result" in each) for each in answers if "id" in each)
    assert outcomes == [("1", True), ("2", True), ("None", False), ("None", False), ("big", False)]
