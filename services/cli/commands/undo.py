"""Take back the last change, a given one, or all that one agent made.

example: hawser undo --key k_3f9a0c71be --since 1h
"""

import argparse
import sys

from bus_schema.base import R, Request
from services.cli.terminal.durations import point_in_time

WAIT_SEC = 600


def _given(text: str) -> str:
    if not text.strip():  # An empty variable in a script must not undo somebody else's change.
        raise argparse.ArgumentTypeError("it is empty")
    return text.strip()


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("call", metavar="CALL_ID", nargs="?", type=_given, help="from --list or the audit log; default: the last")
    add("--key", metavar="ID", type=_given, help="all changes of this key")
    add("--since", type=point_in_time, metavar="T", help="all changes since then: 15m, 2d, 2027-01-02T14:30")
    add("--machine", default="local", type=_given, metavar="NAME", help="where they were made (default: local)")
    add("--force", action="store_true", help="also overwrite later or doubtful changes; that can be undone too")
    add("--keep", action="append", default=[], metavar="PATH", help="leave this as it is (from the first root)")
    add("--list", action="store_true", help="show the latest changes, and undo nothing")
    add("--json", action="store_true", help="print JSON")


def _ask(machine: str, request: Request[R]) -> R:
    """An undo must not wait for a machine that is away, and happen when nobody expects it any more."""
    import asyncio

    from bus_schema.streams import LOCAL, machine_target
    from services.lib.bus import Catalogue
    from services.lib.bus.owner import owner_bus
    from services.lib.tools import NotStarted

    async def once() -> R:
        async with owner_bus() as bus:
            offer = (await Catalogue(bus).open()).offers.get(target := machine_target(machine))
            if not (offer and offer.presence and offer.presence.online):
                state = "is not connected" if offer or machine == LOCAL else "is not known here"
                raise NotStarted(f"The machine {machine!r} {state}. Nothing was undone. See `hawser machines`.")
            return await bus.call(target, request, timeout=WAIT_SEC)

    return asyncio.run(once())


def run(args: argparse.Namespace) -> int:
    from bus_schema.files import ListChanges, Undo
    from services.cli.terminal.output import print_json, print_table
    from services.lib.runtime.text import moment, visible

    machine = args.machine.lower()
    if args.list:
        changes = _ask(machine, ListChanges(args.key or "", args.since)).changes
        if args.json:
            print_json(changes)
        else:
            rows = [
                (each.call, moment(each.time), each.key, each.label, each.paths, "(undone) " * each.undone + each.title)
                for each in changes
            ]
            print_table(("CALL", "WHEN", "KEY", "LABEL", "PATHS", "CHANGE"), rows)
        return 0
    undone = _ask(machine, Undo(args.call or "", args.key or "", args.since, args.force, tuple(args.keep)))
    if args.json:
        print_json({"calls": undone.calls, "paths": undone.paths, "problems": undone.problems})
    else:
        print(visible(undone.text))
    for problem in undone.problems:
        print(f"hawser: {visible(problem)}", file=sys.stderr)
    return bool(undone.problems)
