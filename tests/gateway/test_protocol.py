import pytest


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_sdk_client_reaches_the_local_machine(bridge, mode):
    async with bridge.client(bridge.key()["key"], mode=mode) as client:
        assert "Machine local" in client.instructions
        assert "get_status" in [tool.name for tool in (await client.list_tools()).tools]
        result = await client.call_tool("get_status", {})
    assert "Machine local:\n  OS: " in result.content[0].text
    assert bridge.records(kind="result", tool="get_status", outcome="ok")
