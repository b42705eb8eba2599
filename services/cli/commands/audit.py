"""Show, search and verify the record of all that happened. No bridge needs to run.

example: hawser audit search --failed --since 2h npm
"""

import argparse

from services.cli.terminal.durations import point_in_time
from services.cli.terminal.usage import add_action
lazy from bus_schema.audit import SearchAudit, record_schema
lazy from bus_schema.streams import machine_target
lazy from services.cli.client.audit import report, show
lazy from services.cli.terminal.output import print_json


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    tail = add_action(actions, "tail", "the newest records", "-f")
    tail.add_argument("-f", "--follow", action="store_true", help="go on as records are written")
    search = add_action(actions, "search", "the newest records that fit", "--tool local_shell git push")
    search.add_argument("words", nargs="*", metavar="WORD", help="all must appear, in any letter case")
    search.add_argument("--key", default="", metavar="K", help="a key's id or label")
    search.add_argument("--tool", default="", metavar="T")
    search.add_argument("--machine", default="", metavar="M")
    search.add_argument("--call", default="", metavar="ID", help="a call's or a job's id")
    search.add_argument("--kind", default="", help="such as call, result, refusal, login_failed or key")
    search.add_argument("--outcome", default="", help="such as ok, refused or error")
    search.add_argument("--failed", action="store_true", help="only failures, refusals and failed logins")
    search.add_argument("--since", type=point_in_time, default=0, metavar="T", help="such as 2h or 2027-01-02")
    search.add_argument("--until", type=point_in_time, default=0, metavar="T")
    for each, count in ((tail, 20), (search, 200)):
        about = f"how many (default {count}; 0 for all)"
        each.add_argument("-n", "--limit", type=_count, default=count, metavar="N", help=about)
        each.add_argument("--json", action="store_true", help="print a JSON object on each line")
    verify = add_action(actions, "verify", "check for tampering", "")
    verify.add_argument("--dir", metavar="DIR", help="a copy of the audit folder")
    verify.add_argument("--public-key", metavar="HEX", help="as an earlier run printed it; by default this home's")
    verify.add_argument("--json", action="store_true", help="print JSON")
    add_action(actions, "schema", "print the JSON Schema of a record", "")


def run(args: argparse.Namespace) -> int:
    if args.action == "verify":
        return report(args.dir, args.public_key, args.json)
    if args.action == "schema":
        print_json(record_schema())
    elif args.action == "tail":
        show(SearchAudit(limit=args.limit), args.json, follow=args.follow)
    else:
        named = {name: getattr(args, name) for name in ("key", "tool", "failed", "since", "until", "limit")}
        query = SearchAudit(" ".join(args.words), args.kind.lower(), outcome=args.outcome.lower(), **named)
        query.call = args.call.removeprefix("job_")
        query.target = machine_target(args.machine) if args.machine else ""
        show(query, args.json, say_if_more=True)
    return 0
