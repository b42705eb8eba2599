"""List the calls that wait for your approval, and what you have allowed for a while.

example: hawser approvals
"""

import argparse
import time

lazy from bus_schema.approvals import ListApprovals
lazy from bus_schema.streams import GATEWAY
lazy from services.cli.terminal.output import print_json
lazy from services.lib.bus.owner import ask
lazy from services.lib.runtime.text import one_line, span, visible


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--allowances", action="store_true", help="only what is allowed for a while")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    found = ask(GATEWAY, ListApprovals())
    now = time.time()
    if args.json:
        return print_json(found.allowances if args.allowances else found.waiting)
    if not args.allowances:
        for each in found.waiting:
            left = span(each.expires - now)
            print(f"{each.id}  {each.label} ({each.key}) on {each.machine}: {each.tool}, {left} left")
            print(f"  {one_line(each.reason, 1000)}")
            if each.lasting:
                print(f"  With --always, this saves {one_line(each.lasting, 300)}.")
            print("".join(f"  | {line}\n" for line in visible(each.preview).split("\n")))
        advice = "Answer with `hawser approve ID` or `hawser deny ID`."
        print(advice if found.waiting else "Nothing waits for approval.")
    for allowed in found.allowances:
        who = f"{allowed.label} on {allowed.machine}"
        print(f"{allowed.id}  {who} is allowed for {span(allowed.expires - now)}: {one_line(allowed.kind, 300)}")
    if found.allowances:
        print("Withdraw an allowance with `hawser deny ID`.")
    elif args.allowances:
        print("Nothing is allowed for a while.")
