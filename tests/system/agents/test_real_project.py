"""Real clients list, search, read, edit, test and commit, with every guard on."""

import asyncio
import subprocess

import pytest

from tests.support.project import WORK, check_work, unpack
from tests.support.real_clients import ClaudeCode, Codex
from tests.support.system import need

pytestmark = pytest.mark.serial


@pytest.mark.parametrize("kind", [ClaudeCode, Codex])
def test_a_terminal_agent_works_in_a_real_project(new_bridge, kind):
    bridge = unpack(new_bridge()).start()
    check_work(bridge, kind(bridge).connect(bridge.json("connect", "generic")["key"]).run)


def test_the_sdk_client_does_too_and_redis_cli_shows_each_step(new_bridge):
    bridge = unpack(new_bridge()).start()

    async def work(steps):
        async with bridge.client(bridge.key()["key"]) as client:
            return [(await client.call_tool(tool, arguments)).content[0].text for tool, arguments in steps]

    check_work(bridge, lambda steps: asyncio.run(work(steps)))
    env = {"REDISCLI_AUTH": (bridge.home / "secrets" / "redis").read_text()}
    command = [need("redis-cli"), "-s", bridge.home / "redis.sock", "XREAD", "STREAMS", "hawser:audit", "0"]
    stream = subprocess.check_output(command, env=env, text=True)
    assert all(f'"tool":"{tool}"' in stream for tool, _ in WORK)
