"""Open or close the public address while the bridge runs.

This holds until the bridge stops. `hawser up --public` opens it from the start.

example: hawser tunnel start
"""

import argparse
import sys
lazy import asyncio

from bus_schema.tunnel import TUNNEL, GetTunnel, SetTunnel, TunnelState
lazy from services.cli.terminal.output import print_result
lazy from services.lib.bus import Catalogue
lazy from services.lib.bus.owner import owner_bus
lazy from services.lib.config.tunnel_switch import switch_tunnel
lazy from services.tunnel.report import part_of

WAIT_SEC = 30


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("start", "stop", "status"), default="status")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    state = asyncio.run(_ask(args.action))
    part = part_of(state)
    print_result(args.json, part.extra, "\n".join(f"{name}: {fact}" for name, fact in part.facts.items()))
    for warning in part.warnings:
        print(f"Note: {warning}", file=sys.stderr)
    return args.action == "start" and state.state != "up"


async def _ask(action: str) -> TunnelState:
    async with owner_bus() as bus:
        if action != "status":
            switch_tunnel(action == "start")  # The launcher starts the worker for this.
        if action == "start":
            return await bus.call(TUNNEL, SetTunnel(True, WAIT_SEC), timeout=WAIT_SEC + 10)
        if TUNNEL not in (await Catalogue(bus).open()).offers:
            return TunnelState("off")
        return await bus.call(TUNNEL, SetTunnel(False) if action == "stop" else GetTunnel())
