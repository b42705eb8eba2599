"""The files of deploy/, run as plain processes: each on a host of its own, which is a network namespace."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from scripts.faults import server
from tests.support.bridge import HAWSER
from tests.support.system import eventually

DEPLOY = Path(__file__).parents[2] / "deploy"
SITE = "http://127.0.0.1:8000"
"""Caddy shares the namespace of whoever made the hosts, with the agents and the simulated machines."""
WORKERS = {
    "gateway-1": "gateway",
    "gateway-2": "gateway",
    "hub-1": "shell_hub",
    "hub-2": "shell_hub",
    "board-1": "task_board",
    "board-2": "task_board",
    "audit-1": "audit",
    "audit-2": "audit",
    "proxy-1": "mcp_proxy",
    "proxy-2": "mcp_proxy",
}
STANDBYS = ("audit-2", "proxy-2")
"""Started late, so that the first of each pair has the turn."""
PORTS = {"redis": 6379, "gateway": 8080, "hub": 8081}
ADDRESS = {name: f"192.0.2.{number}" for number, name in enumerate(("redis", *WORKERS), 10)}


def ip(*words, host=None):
    subprocess.run([*(("nsenter", "--net", "--target", str(host)) if host else ()), "ip", *map(str, words)], check=True)


class Hosts:
    """Make it inside a network namespace of its own: it adds a bridge there."""

    def __init__(self, base):
        self.base, self.private, self.processes, self._holders = base, base / "private", {}, {}
        self.served = base / "served"
        """What the MCP server behind the proxies was sent."""
        self._log = (base / "hosts.log").open("ab")

    def __enter__(self):
        prepare = [DEPLOY / "prepare", SITE, ADDRESS["redis"], self.private, self.private]
        subprocess.run(prepare, check=True, stdout=subprocess.DEVNULL)
        ip("link", "set", "lo", "up")
        ip("link", "add", "switch", "up", "type", "bridge")
        ip("address", "add", "192.0.2.1/24", "dev", "switch")
        for name, address in ADDRESS.items():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            holder = self._holders[name] = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; read _"], **pipes)
            holder.stdout.readline()
            ip("link", "add", name, "up", "master", "switch", "type", "veth", "peer", "eth0", "netns", holder.pid)
            ip("address", "add", f"{address}/24", "dev", "eth0", host=holder.pid)
            ip("link", "set", "eth0", "up", host=holder.pid)
        marks = {"name": "marks", "command": sys.executable, "args": [server.__file__, str(self.served)]}
        with (self.private / "config.yaml").open("a") as config:
            print("servers:", json.dumps([marks]), file=config)
        for name in (*WORKERS, "redis", "caddy"):
            if name not in STANDBYS:
                self.start(name)
        return self

    def __exit__(self, *_):
        for process in (*self.processes.values(), *self._holders.values()):
            process.kill()
            process.wait()
        self._log.close()

    def env(self, user, home):
        path = self.private / f"{user}.env"
        lines = path.read_text().splitlines() if path.exists() else ()
        (self.base / home).mkdir(exist_ok=True)
        own = {"PATH": os.environ["PATH"], "HOME": str(self.base / home), "HAWSER_HOME": str(self.base / home)}
        return own | dict(line.split("=", 1) for line in lines)

    def start(self, name):
        role = WORKERS.get(name, name)
        env = self.env(role, role if role == "audit" else name)  # Audit workers share their files.
        if name == "caddy":
            command = ["caddy", "run", "--config", DEPLOY / "Caddyfile"]
            env["HAWSER_GATEWAYS"] = f"{ADDRESS['gateway-1']}:8080 {ADDRESS['gateway-2']}:8080"
            env["HAWSER_HUBS"] = f"{ADDRESS['hub-1']}:8081 {ADDRESS['hub-2']}:8081"
        else:
            program = ["redis-server", self.private / "redis.conf"] if name == "redis" else [HAWSER, "worker", role]
            command = ["nsenter", "--net", "--target", str(self._holders[name].pid), *program]
        self.processes[name] = subprocess.Popen(
            command, env=env, cwd=env["HOME"], stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log
        )

    async def listening(self, name):
        def answers():
            with socket.socket() as probe:
                assert self.processes[name].poll() is None, f"{name} ended; see {self._log.name}"
                return not probe.connect_ex((ADDRESS[name], PORTS[name.partition("-")[0]]))

        await eventually(answers, 120)
