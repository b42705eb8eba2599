"""Stop every agent: running calls end, and new ones are refused until you resume.

example: hawser pause
"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> None:
    from bus_schema.approvals import SetPaused
    from bus_schema.streams import GATEWAY
    from services.lib.bus.owner import ask
    from services.lib.runtime.text import visible

    print(visible(ask(GATEWAY, SetPaused(True)).text))
