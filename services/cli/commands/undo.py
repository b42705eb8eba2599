"""Take back the last change, given ones, or all that one agent made.

example: hawser undo --key claude-code --since 1h --dry-run
"""

import argparse
import sys

from services.cli.terminal.durations import point_in_time
from services.cli.terminal.usage import not_empty
lazy from bus_schema.files import ListChanges, PreviewUndo, Undo, UndoSelected
lazy from services.cli.client.catalogue import connected_machine
lazy from services.cli.terminal.output import print_json, print_table
lazy from services.lib.bus.owner import ask
lazy from services.lib.runtime.text import moment, visible

WAIT_SEC = 600


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("calls", metavar="CALL_ID", nargs="*", type=not_empty, help="from --list or the audit log; default: the last")
    add("--key", metavar="K", type=not_empty, help="all changes of this key, by its id or label")
    add("--since", type=point_in_time, metavar="T", help="all changes since then: 15m, 2d, 2027-01-02T14:30")
    add("--machine", default="local", type=not_empty, metavar="NAME", help="where they were made (default: local)")
    add("--force", action="store_true", help="also overwrite later or doubtful changes; that can be undone too")
    add("--keep", action="append", default=[], metavar="PATH", help="leave this as it is (from the first root)")
    add("--only", action="append", default=[], type=not_empty, metavar="PATH", help="take back nothing but this")
    add("--commits", action="store_true", help="also take back the commits that were made")
    add("--dry-run", action="store_true", help="say what it would do and what stands in its way, and change nothing")
    add("--list", action="store_true", help="show the latest changes, and undo nothing")
    add("--json", action="store_true", help="print JSON")


def _request(args: argparse.Namespace) -> Undo:
    """It is a plain `Undo` where that will do, since a 0.1.0 machine knows no other."""
    key, keep = args.key or "", tuple(args.keep)
    if len(args.calls) <= 1 and not (args.only or args.commits or args.dry_run):
        return Undo("".join(args.calls), key, args.since, args.force, keep)
    kind = PreviewUndo if args.dry_run else UndoSelected
    return kind("", key, args.since, args.force, keep, tuple(args.calls), tuple(args.only), args.commits)


def run(args: argparse.Namespace) -> int:
    target = connected_machine(args.machine)
    if args.list:
        changes = ask(target, ListChanges(args.key or "", args.since), WAIT_SEC).changes
        if args.json:
            print_json(changes)
        else:
            rows = []
            for each in changes:
                title = f"(undone) {each.title}" if each.undone else each.title
                rows.append((each.call, moment(each.time), each.key, each.label, each.paths, title))
            print_table(("CALL", "WHEN", "KEY", "LABEL", "PATHS", "CHANGE"), rows)
        return 0
    undone = ask(target, _request(args), WAIT_SEC)
    if args.json:
        print_json({"calls": undone.calls, "paths": undone.paths, "problems": undone.problems, "text": undone.text})
    else:
        print(visible(undone.text))
    for problem in undone.problems:
        print(f"hawser: {visible(problem)}", file=sys.stderr)
    return bool(undone.problems)
