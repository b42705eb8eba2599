"""Run in a new network namespace: starts a bridge, and calls it from a second one that stands in for a container."""

import json
import subprocess
import sys

from services.lib.net.gateway_client import GatewayClient
from tests.support.bridge import Bridge

HOST, GUEST = "10.9.0.1", "10.9.0.2"
CALLS = {
    "show": {"file": "/workspaces/project/a.txt"},
    "read_file": {"path": "a.txt"},
    "local_shell": {"command": "id"},
}


def ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


def guest():
    print("in its namespace", flush=True)
    agent = GatewayClient(*input().split())
    ip(f"address add {GUEST}/24 dev guest", "link set guest up")
    names = [each["name"] for each in agent.mcp("tools/list", {})["tools"]]
    print(json.dumps({"tools": names} | {name: agent.call(name, arguments) for name, arguments in CALLS.items()}))


def host(folder, settings):
    argv = ["unshare", "--net", sys.executable, "-m", "tests.machine.tools.shell.container"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
        client.stdout.readline()
        ip("link set lo up", f"link add host type veth peer guest netns {client.pid}")
        ip(f"address add {HOST}/24 dev host", "link set host up")
        bridge = Bridge(folder, json.loads(settings))
        (bridge.root / "a.txt").write_text("text")
        try:
            bridge.start("--host", "0.0.0.0", "--allowed-hosts", HOST)
            key = bridge.json("connect", "devcontainer")["key"]
            print(client.communicate(f"http://{HOST}:{bridge.port} {key}\n")[0])
        finally:
            bridge.stop()


if __name__ == "__main__":
    host(*sys.argv[1:]) if sys.argv[1:] else guest()
