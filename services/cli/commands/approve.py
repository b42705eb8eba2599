"""Let a waiting call run.

example: hawser approve 4be1c09a77 --for 1h
"""

import argparse

from services.cli.terminal.durations import duration


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="from `hawser approvals`")
    parser.add_argument(
        "--for",
        dest="seconds",
        type=duration,
        default=0,
        metavar="TIME",
        help="also allow this kind of call from that key for so long",
    )


def run(args: argparse.Namespace) -> None:
    from bus_schema.approvals import Approve
    from bus_schema.streams import GATEWAY
    from services.lib.bus.owner import ask
    from services.lib.runtime.text import visible

    print(visible(ask(GATEWAY, Approve(args.id, args.seconds)).text))
