"""Show what the last call, a given one, or one agent changed.

It prints one unified diff, which `git apply` takes, and `git apply -R` takes back.

example: hawser diff --key claude-code --since 1h
"""

import argparse
import os
import sys
lazy import asyncio
lazy import json

lazy import msgspec

from services.cli.terminal.durations import point_in_time
from services.cli.terminal.usage import not_empty
lazy from bus_schema.diff import Selection
lazy from services.cli.client.catalogue import connected_machine
lazy from services.cli.client.diff import Diff
lazy from services.cli.terminal.diffs import PatchPainter, single_line, stat_line
lazy from services.lib.bus.owner import owner_bus
lazy from services.lib.tools import Invalid


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("call", metavar="CALL_ID", nargs="?", type=not_empty, help="from `undo --list` or the audit; default: the last")
    add("--key", metavar="KEY", type=not_empty, help="all changes of the key with this id or label")
    add("--since", type=point_in_time, metavar="T", help="all changes since then: 15m, 2d, 2027-01-02T14:30")
    add("--path", action="append", default=[], type=not_empty, help="only this file or folder (from the first root)")
    add("--machine", default="local", type=not_empty, metavar="NAME", help="where they were made (default: local)")
    add("--stat", action="store_true", help="only list the files, with their numbers of changed lines")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    if args.call and (args.key or args.since is not None):
        raise Invalid("A call's id goes without --key and --since. Give one or the other.")
    return asyncio.run(_show(args, connected_machine(args.machine)))


async def _show(args: argparse.Namespace, target: str) -> int:
    selection = Selection(args.call or "", args.key or "", args.since, tuple(args.path))
    async with owner_bus() as bus:
        diff = await Diff.open(bus, target, selection)
        if args.json:
            return await _print_json(diff, args.stat)
        for note in diff.about.notes:
            _say(note)
        if not diff.about.total:
            _say("No file changed there." if args.path else "No file changed.")
            return 0
        return await (_print_stat(diff) if args.stat else _print_patch(diff))


async def _print_patch(diff: Diff) -> int:
    is_terminal = sys.stdout.isatty()
    painter = PatchPainter(coloured=not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb")
    if diff.about.base != os.getcwd():
        _say(f"The paths start at {diff.about.base}, so that is where `git apply` takes them.")
    incomplete = False
    async for page in diff.pages(exact=not is_terminal):
        if is_terminal:
            print(painter.paint(page.data), end="", flush=True)
        else:
            sys.stdout.buffer.write(page.data)
        for note in page.notes:
            _say(note)
        incomplete |= page.incomplete
    return incomplete


async def _print_stat(diff: Diff) -> int:
    count = added = removed = 0
    async for file in diff.files():
        print(stat_line(file))
        count += file.status != "reverted"
        added += file.added
        removed += file.removed
    print(f"{count} {'file' if count == 1 else 'files'} changed: +{added} -{removed}")
    return 0


async def _print_json(diff: Diff, only_files: bool) -> int:
    """It is printed as it comes, since it can be of any size. A byte that is not UTF-8 becomes a lone surrogate."""
    print(f'{{"base": {json.dumps(diff.about.base)}, "calls": {json.dumps(diff.about.calls)}, "files": [', end="")
    comma = ""
    async for file in diff.files():
        print(f"{comma}\n  {json.dumps(msgspec.structs.asdict(file))}", end="")
        comma = ","
    print(f'\n], "notes": {json.dumps(diff.about.notes)}', end="")
    incomplete = False
    if not only_files:
        print(', "diff": "', end="")
        async for page in diff.pages(exact=True):
            print(json.dumps(page.data.decode(errors="surrogateescape"))[1:-1], end="")
            incomplete |= page.incomplete
        print('"', end="")
    print("}")
    return incomplete


def _say(sentence: str) -> None:
    print(f"hawser: {single_line(sentence)}", file=sys.stderr)
