"""A real bridge in a throw-away home, driven as its owner would."""

import json
import os
import signal
import subprocess
import sys
import weakref
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import httpx2
import psutil
import yaml
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from services.lib.bus import Bus
from services.lib.net.gateway_client import GatewayClient, is_healthy
from tests.support.system import free_port, wait_until

HAWSER = str(Path(sys.executable).with_name("hawser"))


class Result(str):
    """A tool's text, which also knows whether it is an error."""

    failed = False

    @classmethod
    def of(cls, result):
        text = cls("\n".join(block.get("text", "") for block in result["content"]))
        text.failed, text.raw = bool(result.get("isError")), result
        return text


class Bridge:
    """`base` gets the folders `user` (HOME), `hawser` (HAWSER_HOME) and `project` (the root)."""

    instances = weakref.WeakSet()

    def __init__(self, base, settings=None, env=None):
        self.instances.add(self)
        self.base = Path(base).resolve()
        self.user, self.home, self.root = self.base / "user", self.base / "hawser", self.base / "project"
        for folder in (self.user, self.home, self.root):
            folder.mkdir(parents=True, exist_ok=True)
        self.port, self.hub_port, self.console_port = free_port(), free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(self.user),
            "HAWSER_HOME": str(self.home),
            "HAWSER_GATEWAY__PORT": str(self.port),
            "HAWSER_SHELL_HUB__PORT": str(self.hub_port),
            "HAWSER_CONSOLE__PORT": str(self.console_port),
        } | (env or {})
        self.process = None
        if settings:
            self.configure(settings)

    def configure(self, settings):
        """Saves the config file. A running bridge follows it within a moment."""
        draft = self.home / "config.draft"
        draft.write_text(yaml.safe_dump(settings))
        draft.replace(self.home / "config.yaml")

    def start(self, *flags, command=None):
        with (self.base / "up.log").open("ab") as log:
            self.process = subprocess.Popen(
                command or [HAWSER, "up", *flags],
                cwd=self.root,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.wait_healthy()
        return self

    def wait_healthy(self):
        wait_until(lambda: is_healthy(self.url) or self.process.poll() is not None, 90, self.log)
        assert self.process.poll() is None, self.log()

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.terminate()
            self.process.wait(40)

    def log(self):
        return (self.base / "up.log").read_text()

    def cli(self, *words, check=True, **options):
        options = {"cwd": self.root, "env": self.env, "timeout": 90} | options
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run([HAWSER, *map(str, words)], capture_output=True, text=True, **options)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def json(self, *words):
        return json.loads(self.cli(*words, "--json").stdout)

    def key(self, *options, label="agent", allow="agent"):
        """`{"id", "key", "bundle"}` of a new key."""
        return self.json("key", "create", "--label", label, "--allow", allow, *options)

    @property
    def own_key(self):
        return (self.home / "secrets" / "agent").read_text()

    def call(self, tool, key=None, /, **arguments):
        """Calls a tool over HTTP, with the owner's agent key unless another is given."""
        return Result.of(GatewayClient(self.url, key or self.own_key).call(tool, arguments))

    def tools(self, key=None):
        return {
            each["name"]: each for each in GatewayClient(self.url, key or self.own_key).mcp("tools/list", {})["tools"]
        }

    @asynccontextmanager
    async def client(self, key=None, **options):
        """The SDK's client. `mode="legacy"` makes it shake hands."""
        headers = {"Authorization": f"Bearer {key or self.own_key}"}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
            Client(streamable_http_client(f"{self.url}/mcp", http_client=http), **options) as client,
        ):
            yield client

    @property
    def redis_url(self):
        (line,) = [
            each for each in (self.home / "redis" / "redis.conf").read_text().splitlines() if "unixsocket " in each
        ]
        return f"unix://:{(self.home / 'secrets' / 'redis').read_text()}@{quote(line.split(chr(34))[1])}"

    def bus(self, name="test"):
        """`async with bridge.bus() as bus`: the owner's way in."""
        return Bus(self.redis_url, "hawser", name)

    def records(self, **wanted):
        """The audit stream's records that have these values."""
        import redis

        with redis.Redis.from_url(self.redis_url, protocol=2) as client:
            records = [json.loads(fields[b"record"]) for _, fields in client.xrange("hawser:audit")]
        return [record for record in records if all(record.get(name) == value for name, value in wanted.items())]

    def pid(self, worker):
        def living():
            for path in (self.home / "run" / "processes").glob(f"{worker}@*"):
                with suppress(psutil.Error):
                    process = psutil.Process(int(path.name.split("@")[1]))
                    if process.status() != psutil.STATUS_ZOMBIE:
                        return process.pid
            return None

        return wait_until(living, 30, self.log)

    def kill(self, *workers):
        """`kill -9`. The launcher starts them again."""
        processes = [psutil.Process(self.pid(worker)) for worker in workers]
        for process in processes:
            process.send_signal(signal.SIGKILL)
        wait_until(lambda: not any(process.is_running() for process in processes))
