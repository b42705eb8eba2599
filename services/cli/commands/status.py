"""Show what is exposed and to whom, which workers run, and which of them crashed lately.

example: hawser status --json
"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    import asyncio

    from services.cli.terminal.output import print_json
    from services.launcher.overview import describe, gather_overview

    overview = asyncio.run(gather_overview())
    if args.json:
        print_json(overview)
    else:
        print(describe(overview))
        print("Workers:", ", ".join(f"{each['name']} ({each['pid']})" for each in overview["workers"]))
