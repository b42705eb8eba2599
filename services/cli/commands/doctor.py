"""Check the config, Redis, ports, sandbox, tunnel and servers, and say how to mend each fault.

example: hawser doctor
"""

import argparse
lazy import asyncio
lazy import textwrap

lazy from services.cli.doctor import examine
lazy from services.cli.terminal.output import print_json
lazy from services.lib.runtime.progress import waiting
lazy from services.lib.runtime.text import visible


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    with waiting("Checking"):
        findings = asyncio.run(examine())
    if args.json:
        print_json(findings)
    else:
        for each in findings:
            said = visible("\n".join(filter(None, (each.detail, each.mend))))
            print(f"{each.state:<8} {each.check:<9} {textwrap.indent(said, ' ' * 19).lstrip()}")
    return int(any(each.state == "fault" for each in findings))
