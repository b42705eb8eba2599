"""Forget this machine's login, and stop its daemon.

The key itself stays good until `hawser key revoke` ends it on the bridge.

example: hawser logout
"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> None:
    from services.lib.config.home import home_dir
    from services.lib.net.gateway_client import LOGIN_FILE
    from services.machine.joined.instance import stop

    if stop():
        print("Stopped the daemon.")
    try:
        (home_dir() / LOGIN_FILE).unlink()
    except FileNotFoundError:
        print("This machine was not logged in.")
    else:
        print("Logged out. To end the key too, run `hawser key revoke` on the bridge.")
