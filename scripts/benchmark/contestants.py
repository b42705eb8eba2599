"""Starts Hawser, on its default settings, and each peer."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from scripts.benchmark.measure import first_answer
from tests.support.bridge import HAWSER, Bridge
from tests.support.system import free_port

PEERS = Path(os.environ["BENCH_PEERS"])
ECHO_SERVER = [sys.executable, str(Path(__file__).with_name("echo_server.py"))]
FILES = 200

FASTMCP_PROXY = """
import asyncio, sys
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

async def main():
    async with Client(StdioTransport(sys.argv[2], sys.argv[3:])) as client:
        await create_proxy(client).run_http_async(
            host="127.0.0.1", port=int(sys.argv[1]), json_response=True, log_level="error", show_banner=False
        )

asyncio.run(main())
"""


def fill(folder):
    """Files of 4 KiB, each with its own mark."""
    folder.mkdir(parents=True, exist_ok=True)
    for n in range(FILES):
        (folder / f"f{n}.txt").write_text(((f"mark-{n}-here " + "lorem ipsum dolor sit amet " * 2 + "\n") * 70)[:4096])
    return folder


def read(tool, folder="", **more):
    return lambda n: (tool, {"path": f"{folder}f{n % FILES}.txt", **more}, f"mark-{n % FILES}-here")


def echo(tool, **more):
    # The quotes keep the expected text out of the command, which a reply may repeat.
    return lambda n: (tool, {"command": f"echo word'{n}'", **more}, f"word{n}")


def piped(tool):
    return lambda n: (tool, {"command": f'for each in word{n}; do echo "$each"; done | tr a-z A-Z'}, f"WORD{n}")


def proxied(tool):
    return lambda n: (tool, {"text": f"word{n}"}, f"word{n}")


@contextmanager
def process(command, base, env=None, cwd=None):
    with (base / "peers.log").open("ab") as log:
        env = {"PATH": os.environ["PATH"], "HOME": str(base), "LANG": "C.UTF-8"} | (env or {})
        started = subprocess.Popen(
            command, env=env, cwd=cwd or base, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        )
    try:
        yield started
    finally:
        started.terminate()
        with suppress(subprocess.TimeoutExpired):
            started.wait(5)
        with suppress(ProcessLookupError):
            os.killpg(started.pid, signal.SIGKILL)
        started.wait()


class Hawser(Bridge):
    """It has started once already, as a user's has, and holds an agent's key."""

    def __init__(self, base, settings=None):
        super().__init__(base, settings)
        fill(self.root)
        self.start()
        self.mcp = f"{self.url}/k/{self.key()['key']}/mcp"
        self.stop()

    @contextmanager
    def running(self):
        with process([HAWSER, "up"], self.base, self.env, self.root) as self.process:
            first_answer(self.mcp, read("read_file")(0))
            yield self


class LocalShellMcp:
    def __init__(self, base):
        self.base, self.root, self.port = base, fill(base / "project"), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.mcp, self.program = f"{self.url}/mcp", PEERS / "local-shell-mcp" / "bin" / "local-shell-mcp"

    @contextmanager
    def running(self, remote=False):
        settings = {
            "HOST": "127.0.0.1",
            "PORT": self.port,
            "AUTH_MODE": "none",
            "WORKSPACE_ROOT": self.root,
            "STATE_DIR": self.base / "state",
            "AUDIT_LOG_PATH": self.base / "audit.jsonl",
            "AGENT_CONFIG_DIR": self.base / "agent",
            "UI_WALLPAPER": "none",
        }
        env = {f"LOCAL_SHELL_MCP_{name}": str(value) for name, value in settings.items()}
        with process(
            [self.program, "--mode", "mcp", "--remote" if remote else "--no-remote"], self.base, env
        ) as self.process:
            first_answer(self.mcp, read("file_read")(0))
            yield self


@contextmanager
def proxy(name, base, server, request):
    """The address of a peer that serves a stdio server."""
    port = str(free_port())
    command = {
        "fastmcp": [PEERS / "fastmcp" / "bin" / "python", "-c", FASTMCP_PROXY, port, *server],
        "mcp-proxy": [PEERS / "mcp-proxy" / "bin" / "mcp-proxy", "--host", "127.0.0.1", "--port", port, "--", *server],
        "supergateway": [
            PEERS / "node_modules" / ".bin" / "supergateway",
            *("--stdio", " ".join(map(str, server)), "--outputTransport", "streamableHttp"),
            *("--stateful", "--logLevel", "none", "--port", port),
        ],
    }[name]
    with process(command, base):
        first_answer(f"http://127.0.0.1:{port}/mcp", request(0))
        yield f"http://127.0.0.1:{port}/mcp"
