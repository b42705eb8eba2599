"""Let agents work again after a pause.

example: hawser resume
"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> None:
    from bus_schema.approvals import SetPaused
    from bus_schema.streams import GATEWAY
    from services.lib.bus.owner import ask
    from services.lib.runtime.text import visible

    print(visible(ask(GATEWAY, SetPaused(False)).text))
