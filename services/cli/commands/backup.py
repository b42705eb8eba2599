"""Save keys, tasks, settings, audit files and the undo store into one file.

The bridge may be running. The file holds the home's secrets, so keep it as you would a private key.

example: hawser backup ~/hawser-backup.tar.gz
"""

import argparse
import sys
from pathlib import Path

lazy from services.cli.client.backup import back_up
lazy from services.lib.config.home import home_dir
lazy from services.lib.config.last_run import last_settings
lazy from services.lib.config.roots import last_roots
lazy from services.lib.runtime.progress import waiting
lazy from services.lib.tools import Refused


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="a new file, outside the roots")


def run(args: argparse.Namespace) -> None:
    for root in last_roots():
        if args.file.resolve().is_relative_to(root):
            raise Refused(f"Agents could read its secrets in the root {root}. Name a file elsewhere.")
    with waiting(f"Saving {home_dir()}"):
        back_up(home_dir(), args.file)
    print(f"Saved {args.file} ({args.file.stat().st_size / 1e6:.1f} MB).")
    if last_settings().redis_url:
        print("Keys and tasks are in the Redis at redis_url, and not in this file. Back it up too.", file=sys.stderr)
