"""Let agents work again after a pause.

example: hawser resume
"""

import argparse

lazy from bus_schema.approvals import SetPaused
lazy from bus_schema.streams import GATEWAY
lazy from services.lib.bus.owner import ask
lazy from services.lib.runtime.text import visible


def run(args: argparse.Namespace) -> None:
    print(visible(ask(GATEWAY, SetPaused(False)).text))
