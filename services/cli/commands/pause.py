"""Stop every agent: running calls end, and new ones are refused until you resume.

example: hawser pause
"""

import argparse

lazy from bus_schema.approvals import SetPaused
lazy from bus_schema.streams import GATEWAY
lazy from services.lib.bus.owner import ask
lazy from services.lib.runtime.text import visible


def run(args: argparse.Namespace) -> None:
    print(visible(ask(GATEWAY, SetPaused(True)).text))
