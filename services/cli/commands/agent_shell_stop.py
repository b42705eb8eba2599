"""Stop this machine's daemon, and the commands that it runs.

example: hawser agent-shell-stop
"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> None:
    from services.machine.joined.instance import stop

    print("Stopped." if stop() else "The daemon is not running.")
