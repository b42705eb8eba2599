"""Show, search and verify the record of all that happened. No bridge needs to run.

example: hawser audit search --failed --since 2h npm
"""

import argparse

from services.cli.terminal.durations import point_in_time


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    tail = actions.add_parser("tail", help="the newest records", epilog="example: hawser audit tail -f")
    tail.add_argument("-f", "--follow", action="store_true", help="go on as records are written")
    search = actions.add_parser(
        "search", help="the newest records that fit", epilog="example: hawser audit search --tool local_shell git push"
    )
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
        each.add_argument(
            "-n", "--limit", type=_count, default=count, metavar="N", help=f"how many (default {count}; 0 for all)"
        )
        each.add_argument("--json", action="store_true", help="print a JSON object on each line")
    verify = actions.add_parser("verify", help="check for tampering", epilog="example: hawser audit verify")
    verify.add_argument("--dir", metavar="DIR", help="a copy of the audit folder")
    verify.add_argument("--public-key", metavar="HEX", help="as an earlier run printed it; by default this home's")
    verify.add_argument("--json", action="store_true", help="print JSON")
    actions.add_parser("schema", help="print the JSON Schema of a record", epilog="example: hawser audit schema")


def run(args: argparse.Namespace) -> int:
    from bus_schema.audit import SearchAudit, record_schema
    from bus_schema.streams import machine_target
    from services.cli.client import audit as audit_trail
    from services.cli.terminal.output import print_json

    if args.action == "verify":
        return audit_trail.report(args.dir, args.public_key, args.json)
    if args.action == "schema":
        print_json(record_schema())
    elif args.action == "tail":
        audit_trail.show(SearchAudit(limit=args.limit), args.json, follow=args.follow)
    else:
        named = {name: getattr(args, name) for name in ("key", "tool", "failed", "since", "until", "limit")}
        query = SearchAudit(" ".join(args.words), args.kind.lower(), outcome=args.outcome.lower(), **named)
        query.call, query.target = args.call.removeprefix("job_"), args.machine and machine_target(args.machine)
        audit_trail.show(query, args.json, say_if_more=True)
    return 0
