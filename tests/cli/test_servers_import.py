"""`hawser servers import`."""

import json

import pytest
import yaml

from tests.mcp_proxy.support import fixture, wait_for_tools

VS_CODE = """// my servers
{
  "inputs": [{"id": "api-key", "type": "promptString"}],
  "servers": {
    /* a local one */
    "My Files": {"command": "npx", "args": ["-y", "${workspaceFolder}/a,]"], "env": {"K": "${input:api-key}", "N": 5},},
    "web": {"type": "http", "url": "http://127.0.0.1:9/mcp", "headers": {"A": "Bearer ${env:TOKEN}"}},
    "broken": {"args": []},
  },
}"""


def saved(bridge):
    return yaml.safe_load((bridge.home / "config.yaml").read_text())["servers"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_vs_code_file_as_people_save_it(new_bridge, encoding):
    bridge = new_bridge()
    (bridge.home / "config.yaml").write_text("# mine\nservers:\n  - {name: WEB, command: x}  # keep\n")
    path = bridge.root / ".vscode" / "mcp.json"
    path.parent.mkdir()
    path.write_bytes(VS_CODE.replace("\n", "\r\n").encode(encoding))
    said = bridge.cli("servers", "import", path).stdout
    assert "added My-Files; set the variable API_KEY" in said and "skipped web" in said and "skipped broken" in said
    assert saved(bridge)[1:] == [
        {
            "name": "My-Files",
            "command": "npx",
            "args": ["-y", f"{bridge.root}/a,]"],
            "env": {"K": "${API_KEY}", "N": "5"},
            "cwd": str(bridge.root),
        }
    ]
    assert "# keep" in (bridge.home / "config.yaml").read_text()


def test_a_claude_file_with_its_projects_and_without_hawser_itself(new_bridge):
    bridge = new_bridge()
    own = {"a": {"command": "a -y 'b c'", "disabled": True}, "bridge": {"command": "/bin/hawser", "args": ["stdio"]}}
    projects = {str(bridge.root): {"mcpServers": {"b": {"type": "sse", "url": "${BASE}/sse"}}}}
    projects["/elsewhere"] = {"mcpServers": {"c": {"command": "c"}}}
    (bridge.user / ".claude.json").write_text(json.dumps({"mcpServers": own, "projects": projects}))
    assert "would add a" in bridge.cli("servers", "import", "~/.claude.json", "--dry-run").stdout
    assert not (bridge.home / "config.yaml").exists()
    for added in (["a", "b"], []):
        assert [each["name"] for each in bridge.json("servers", "import", "~/.claude.json") if each["added"]] == added
        assert saved(bridge) == [
            {"name": "a", "command": "a", "args": ["-y", "b c"], "enabled": False},
            {"name": "b", "url": "${BASE}/sse"},
        ]


@pytest.mark.parametrize(
    ("content", "said"), [(b'/*\n*/{"a" 1}', "line 2"), (b"[]", "lists no servers"), (b"{\xe9}", "UTF-8")]
)
def test_a_bad_file_is_refused_with_the_cause(new_bridge, content, said):
    bridge = new_bridge()
    (bridge.root / "x.json").write_bytes(content)
    done = bridge.cli("servers", "import", "x.json", check=False)
    assert done.returncode == 1 and said in done.stderr


def test_a_running_bridge_starts_what_is_imported_into_the_config_that_it_was_given(new_bridge):
    bridge = new_bridge()
    (bridge.base / "own.yaml").write_text("servers: []\n")
    (bridge.user / "mcp.json").write_text(json.dumps({"mcpServers": {"u": fixture("u", "unruly")}}))
    bridge.start("--config", "../own.yaml").cli("servers", "import", "~/mcp.json")
    wait_for_tools(bridge, "mcp__u__echo")
