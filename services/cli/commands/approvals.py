"""List the calls that wait for your approval, and what you have allowed for a while.

example: hawser approvals
"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--allowances", action="store_true", help="only what is allowed for a while")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    import time

    from bus_schema.approvals import ListApprovals
    from bus_schema.streams import GATEWAY
    from services.cli.terminal.output import print_json
    from services.lib.bus.owner import ask
    from services.lib.runtime.text import one_line, span, visible

    found, now = ask(GATEWAY, ListApprovals()), time.time()
    if args.json:
        return print_json(found.allowances if args.allowances else found.waiting)
    if not args.allowances:
        for each in found.waiting:
            print(
                f"{each.id}  {each.label} ({each.key}) on {each.machine}: {each.tool}, {span(each.expires - now)} left"
            )
            print(f"  {one_line(each.reason, 1000)}")
            print("".join(f"  | {line}\n" for line in visible(each.preview).split("\n")))
        print(
            "Answer with `hawser approve ID` or `hawser deny ID`." if found.waiting else "Nothing waits for approval."
        )
    for allowed in found.allowances:
        left = span(allowed.expires - now)
        print(
            f"{allowed.id}  {allowed.label} on {allowed.machine} is allowed for {left}: {one_line(allowed.kind, 300)}"
        )
    if found.allowances:
        print("Withdraw an allowance with `hawser deny ID`.")
    elif args.allowances:
        print("Nothing is allowed for a while.")
    return None
