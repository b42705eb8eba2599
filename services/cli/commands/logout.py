"""Forget this machine's login, and stop its daemon.

The key itself stays good until `hawser key revoke` ends it on the bridge.

example: hawser logout
"""

import argparse

lazy from services.lib.config.home import home_dir
lazy from services.lib.net.gateway_client import LOGIN_FILE
lazy from services.machine.joined.instance import stop


def run(args: argparse.Namespace) -> None:
    if stop():
        print("Stopped the daemon.")
    try:
        (home_dir() / LOGIN_FILE).unlink()
    except FileNotFoundError:
        print("This machine was not logged in.")
    else:
        print("Logged out. To end the key too, run `hawser key revoke` on the bridge.")
