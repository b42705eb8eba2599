"""List the tools, as an agent sees them.

example: hawser tools --json
"""

import argparse

lazy from services.cli.terminal.output import print_json, print_table
lazy from services.lib.net.gateway_client import GatewayClient


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, with each tool's schema")


def run(args: argparse.Namespace) -> None:
    tools = GatewayClient.here().mcp("tools/list", {})["tools"]
    if args.json:
        print_json(tools)
    else:
        print_table(("TOOL", "DOES"), [(each["name"], each.get("description", "")) for each in tools])
