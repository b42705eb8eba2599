"""Stop this machine's daemon, and the commands that it runs.

example: hawser agent-shell-stop
"""

import argparse

lazy from services.machine.joined.instance import stop


def run(args: argparse.Namespace) -> None:
    print("Stopped." if stop() else "The daemon is not running.")
