"""Show what is exposed and to whom, which workers run, and which of them crashed lately.

example: hawser status --json
"""

import argparse
lazy import asyncio

lazy from services.cli.terminal.output import print_result
lazy from services.launcher.overview import describe, gather_overview


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    overview = asyncio.run(gather_overview())
    workers = ", ".join(f"{each['name']} ({each['pid']})" for each in overview["workers"])
    print_result(args.json, overview, f"{describe(overview)}\nWorkers: {workers}")
