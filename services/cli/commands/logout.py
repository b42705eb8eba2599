"""Forget this machine's login, and stop its daemon.

The key itself stays good until `hawser key revoke` ends it on the bridge.

example: hawser logout
"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> None:
    from services.cli.agent import LOGIN_FILE
    from services.cli.join.instance import stop
    from services.config.home import home_dir

    if stop():
        print("Stopped the daemon.")
    try:
        (home_dir() / LOGIN_FILE).unlink()
    except FileNotFoundError:
        print("This machine was not logged in.")
    else:
        print("Logged out. To end the key too, run `hawser key revoke` on the bridge.")
