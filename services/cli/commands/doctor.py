"""Check the config, Redis, ports, sandbox, tunnel and servers, and say how to mend each fault.

example: hawser doctor
"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    import asyncio
    import textwrap

    from services.cli.doctor import examine
    from services.cli.terminal.output import print_json
    from services.lib.runtime.progress import waiting
    from services.lib.runtime.text import visible

    with waiting("Checking"):
        findings = asyncio.run(examine())
    if args.json:
        print_json(findings)
    for each in () if args.json else findings:
        said = visible("\n".join(filter(None, (each.detail, each.mend))))
        print(f"{each.state:<8} {each.check:<9} {textwrap.indent(said, ' ' * 19).lstrip()}")
    return int(any(each.state == "fault" for each in findings))
