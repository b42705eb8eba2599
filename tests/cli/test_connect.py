"""`hawser connect`: each client's steps hold a key that works, where that client looks for it."""

import json

import pytest

from services.lib.client_guides import CLIENTS
from tests.support.real_clients import ClaudeCode, Codex, RealClient


def pastes(guide, kind):
    return [step["paste"] for step in guide["steps"] if step["kind"] == kind]


@pytest.mark.parametrize("client", CLIENTS)
def test_every_client_gets_a_working_key(bridge, client):
    guide = bridge.json("connect", client)
    assert any(guide["key"] in step["paste"] for step in guide["steps"])
    assert guide["url"].endswith(f":{bridge.port}/mcp")
    assert "get_job" in bridge.tools(guide["key"])
    assert "web" not in guide["allows"].partition("allows")[2]
    for text in pastes(guide, "json"):
        assert json.loads(text)


def test_the_prompt_follows_the_grants_and_has_no_secret(bridge):
    done = bridge.cli("connect", "chatgpt", "--allow", "read", "--json")
    guide = json.loads(done.stdout)
    (prompt,) = pastes(guide, "prompt")
    assert "read_file" in prompt and "local_shell" not in prompt and "delegate_task" not in prompt
    assert "hwk_" not in prompt and guide["pairing_code"] not in prompt
    assert "hawser tunnel start" in done.stderr


def test_without_a_client_it_names_them(bridge):
    done = bridge.cli("connect", check=False)
    assert done.returncode and all(name in done.stderr for name in CLIENTS)


def test_claude_desktop_on_another_machine_gets_a_connector_and_no_local_path(bridge):
    guide = bridge.json("connect", "claude-desktop", "--remote")
    assert pastes(guide, "code") == [guide["pairing_code"]] != [""] and not pastes(guide, "json")


def test_a_dev_container_gets_the_declared_tools_and_the_flags(bridge):
    done = bridge.cli("connect", "devcontainer")
    text = done.stdout
    assert f"`tools:` in {bridge.home / 'config.yaml'}" in done.stderr
    assert "allows tools." in text
    assert f"http://host.docker.internal:{bridge.port}/mcp" in text
    assert "--allowed-hosts host.docker.internal" in text and "--add-host=host.docker.internal:host-gateway" in text


@pytest.mark.parametrize(("name", "kind"), [("claude-code", ClaudeCode), ("codex", Codex)])
@pytest.mark.serial
def test_the_command_works_as_pasted_in_the_real_client(bridge, name, kind):
    (bridge.root / "note.txt").write_text("pasted and read")
    (line,) = [line for line in bridge.cli("connect", name).stdout.splitlines() if " mcp add " in line]
    client = kind(bridge)
    client.isolated("sh", "-c", line)
    assert "pasted and read" in client.run([("read_file", {"path": "note.txt"})])[0]


@pytest.mark.serial
def test_codexs_toml_works_as_pasted(bridge):
    (bridge.root / "note.txt").write_text("pasted and read")
    client = Codex(bridge)
    (client.home / ".codex").mkdir()
    (client.home / ".codex" / "config.toml").write_text(*pastes(bridge.json("connect", "codex", "--remote"), "toml"))
    assert "pasted and read" in client.run([("read_file", {"path": "note.txt"})])[0]


@pytest.mark.serial
def test_claude_desktops_settings_work_as_pasted_in_the_inspector(bridge):
    (bridge.root / "note.txt").write_text("pasted and read")
    client = type("Inspector", (RealClient,), {"program": "mcp-inspector"})(bridge)
    (client.home / "config.json").write_text(pastes(bridge.json("connect", "claude-desktop"), "json")[0])
    call = ("--method", "tools/call", "--tool-name", "read_file", "--tool-arg", "path=note.txt")
    assert "pasted and read" in client.isolated(
        "mcp-inspector", "--cli", "--config", "config.json", "--server", "hawser", *call
    )
