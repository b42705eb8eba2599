"""Make this home what a backup holds. What it holds now is moved aside, not deleted.

example: hawser restore ~/hawser-backup.tar.gz
"""

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="from `hawser backup`")


def run(args: argparse.Namespace) -> None:
    from services.cli.client.backup import restore
    from services.launcher.processes import running
    from services.lib.config.home import home_dir
    from services.lib.runtime.progress import waiting
    from services.lib.tools import Refused

    if running():
        raise Refused("A bridge is running on this home. Stop it first, with `hawser down`.")
    with waiting("Restoring"):
        aside = restore(args.file, home_dir())
    print(f"Restored {home_dir()}." + (f" What it held is in {aside}." if aside else ""))
    print("Keys that were revoked after the backup work again: check `hawser key list` after `hawser up`.")
