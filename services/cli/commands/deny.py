"""Refuse a waiting call, or withdraw an allowance.

example: hawser deny 4be1c09a77 --reason 'keep the logs'
"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="from `hawser approvals`")
    parser.add_argument("--reason", default="", metavar="R", help="told to the agent")


def run(args: argparse.Namespace) -> None:
    from bus_schema.approvals import Deny
    from bus_schema.streams import GATEWAY
    from services.lib.bus.owner import ask
    from services.lib.runtime.text import visible

    print(visible(ask(GATEWAY, Deny(args.id, args.reason)).text))
