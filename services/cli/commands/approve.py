"""Let a waiting call run.

example: hawser approve 4be1c09a77 --for 1h
"""

import argparse

from services.cli.terminal.durations import duration
lazy from bus_schema.approvals import Approve
lazy from bus_schema.streams import GATEWAY
lazy from services.lib.bus.owner import ask
lazy from services.lib.runtime.text import visible


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="from `hawser approvals`")
    lasting = "also allow this kind of call from that key for so long"
    parser.add_argument("--for", dest="seconds", type=duration, default=0, metavar="TIME", help=lasting)
    parser.add_argument("--always", action="store_true", help="also save the answer as a setting, where it has one")


def run(args: argparse.Namespace) -> None:
    print(visible(ask(GATEWAY, Approve(args.id, args.seconds, args.always)).text))
