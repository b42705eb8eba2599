"""Refuse a waiting call, or withdraw an allowance.

example: hawser deny 4be1c09a77 --reason 'keep the logs'
"""

import argparse

lazy from bus_schema.approvals import Deny
lazy from bus_schema.streams import GATEWAY
lazy from services.lib.bus.owner import ask
lazy from services.lib.runtime.text import visible


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="from `hawser approvals`")
    parser.add_argument("--reason", default="", metavar="R", help="told to the agent")


def run(args: argparse.Namespace) -> None:
    print(visible(ask(GATEWAY, Deny(args.id, args.reason)).text))
