"""Starts the daemon of a joined machine.

This module's name and flags are part of the update protocol, and never change: the supervisor of any earlier release
starts a newer one with `python -P -m services.cli.join.daemon`.
"""

import argparse
import sys

from services.machine.joined.daemon import run
from services.machine.joined.options import add_daemon_options

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    add_daemon_options(parser)
    sys.exit(run(parser.parse_args()))
