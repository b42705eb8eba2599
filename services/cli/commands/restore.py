"""Make this home what a backup holds. What it holds now is moved aside, not deleted.

example: hawser restore ~/hawser-backup.tar.gz
"""

import argparse
from pathlib import Path

lazy from services.cli.client.backup import restore
lazy from services.launcher.processes import running
lazy from services.lib.config.home import home_dir
lazy from services.lib.runtime.progress import waiting
lazy from services.lib.tools import Refused


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="from `hawser backup`")


def run(args: argparse.Namespace) -> None:
    if running():
        raise Refused("A bridge is running on this home. Stop it first, with `hawser down`.")
    with waiting("Restoring"):
        aside = restore(args.file, home_dir())
    print(f"Restored {home_dir()}." + (f" What it held is in {aside}." if aside else ""))
    print("Keys that were revoked after the backup work again: check `hawser key list` after `hawser up`.")
