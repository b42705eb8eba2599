"""Show the key that this machine acts with, as the bridge has it, and how its daemon is.

example: hawser whoami --json
"""

import argparse

lazy import msgspec

lazy from bus_schema.keys import Key
lazy from services.cli.terminal.output import print_json
lazy from services.lib.client_guides.key_description import describe_key
lazy from services.lib.net.gateway_client import GatewayClient
lazy from services.lib.runtime.text import visible
lazy from services.machine.joined.instance import read_state, supervisor_pid
lazy from services.machine.joined.login import ASK_SEC


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    client = GatewayClient.here(ASK_SEC)
    key = client.rest("GET", "/api/whoami")
    pid = supervisor_pid()
    daemon = {"pid": pid, "trouble": "starting"} | read_state() if pid else None
    if args.json:
        print_json(key | {"gateway": client.url, "daemon": daemon})
        return
    lines = [f"Bridge: {client.url}", describe_key(msgspec.convert(key, Key))]
    if daemon:
        state = f"not connected ({daemon['trouble']})" if daemon["trouble"] else f"connected as {daemon['name']}"
        lines.append(f"The daemon (pid {pid}) is {state}.")
    elif key["offers"]:
        lines.append("The daemon is not running. `hawser agent-shell` starts it.")
    print(visible("\n".join(lines)))
