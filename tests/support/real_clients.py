"""The real Claude Code and Codex on a scripted model: an empty environment, a throw-away home, and only loopback."""

import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import relay
from tests.support.scripted_model import FINAL_WORDS, ScriptedModel
from tests.support.system import need

TOOLS = Path(__file__).parents[2] / ".tools"


class RealClient:
    """`run(script)` returns the tools' results as the model saw them. The server must be named `hawser`."""

    program = ""

    def __init__(self, bridge, ports=()):
        if not (TOOLS / "node_modules" / ".bin" / self.program).exists():
            pytest.skip(f"needs {self.program} (run .ci/tools)")
        self.bridge, self.ports = bridge, [bridge.port, *ports]
        self.home = Path(tempfile.mkdtemp(prefix=self.program, dir=bridge.base))
        self.env = {"HOME": str(self.home), "PATH": f"{TOOLS}/node_modules/.bin:{TOOLS}/bin:/usr/bin:/bin"}

    def isolated(self, *command, ports=(), env=None):
        """Runs a command as this client's user would. It reaches the bridge and nothing else."""
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            for port in (*self.ports, *ports):
                stack.enter_context(relay.export(folder, port))
            namespace = [need("bwrap"), "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/"]
            done = subprocess.run(
                [*namespace, sys.executable, "-P", relay.__file__, folder, *command],
                env=self.env | (env or {}),
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=170,
            )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run(self, script):
        with ScriptedModel(script) as model:
            self.model = model
            command, env = self.session(f"http://127.0.0.1:{model.port}")
            said = self.isolated(*command, ports=[model.port], env=env)
        assert FINAL_WORDS in said
        return model.results


class ClaudeCode(RealClient):
    program = "claude"

    def connect(self, key):
        server = {"type": "http", "url": f"{self.bridge.url}/mcp", "headers": {"Authorization": f"Bearer {key}"}}
        (self.home / ".claude.json").write_text(json.dumps({"mcpServers": {"hawser": server}}))
        return self

    def session(self, model_url):
        env = {
            "ANTHROPIC_BASE_URL": model_url,
            "ANTHROPIC_API_KEY": "scripted",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "ENABLE_TOOL_SEARCH": "false",
        }
        return ["claude", "-p", "Follow the script.", "--allowedTools", "mcp__hawser"], env


class Codex(RealClient):
    program = "codex"

    def connect(self, key):
        (self.home / ".codex").mkdir()
        (self.home / ".codex" / "config.toml").write_text(
            f'[mcp_servers.hawser]\nurl = "{self.bridge.url}/mcp"\n'
            f'http_headers = {{ Authorization = "Bearer {key}" }}\n'
        )
        return self

    def session(self, model_url):
        settings = [
            'model="scripted"',
            'model_provider="scripted"',
            f'model_providers.scripted={{name="scripted", base_url="{model_url}/v1", wire_api="responses"}}',
            'mcp_servers.hawser.default_tools_approval_mode="approve"',
            "mcp_servers.hawser.required=true",
        ]
        flags = [word for setting in settings for word in ("-c", setting)]
        return ["codex", "exec", "--skip-git-repo-check", *flags, "Follow the script."], {}
