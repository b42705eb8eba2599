"""List, show, add and cancel the tasks on the shared board.

example: hawser board add "Fix the flaky login test" --to codex
"""

import argparse
import time
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from bus_schema.board import STATUSES, Task, TaskTexts
from services.cli.client.board import as_text, read_stdin, request
from services.cli.terminal.output import print_json
from services.cli.terminal.usage import add_action
from services.lib.net.gateway_client import GatewayClient
from services.lib.runtime.text import visible
from services.task_board.model import render


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(status=None, offset=0, verbose=False)
    actions = parser.add_subparsers(dest="action", metavar="ACTION")

    def action(name: str, purpose: str, example: str) -> argparse.ArgumentParser:
        added = add_action(actions, name, purpose, example)
        added.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
        return added

    listing = action("list", "list tasks, newest first (the default)", "--status open")
    listing.add_argument("--status", choices=STATUSES, type=str.lower)
    listing.add_argument("--offset", type=int, default=0, metavar="N", help="from the last line of a page")
    listing.add_argument("--verbose", action="store_true", help="with instructions, notes and results")
    action("show", "show a task with its notes and result", "T3").add_argument("id", metavar="ID", type=as_text)
    add = action("add", "add a task", '"Write the release notes" --after T3,T4')
    add.add_argument("instruction", metavar="INSTRUCTION", type=as_text, help="- reads it from stdin")
    add.add_argument("--context", default="", metavar="TEXT", type=as_text)
    add.add_argument("--priority", type=int, default=0, metavar="N", help="higher goes first")
    add.add_argument("--to", default="", metavar="AGENT", type=as_text, help="for this agent only")
    add.add_argument("--after", default="", metavar="ID,…", type=as_text, help="tasks that must be done first")
    for name, purpose in (("cancel", "cancel a task"), ("reopen", "offer a blocked or failed task again")):
        change = action(name, purpose, 'T3 --note "Use the staging database"')
        change.add_argument("id", metavar="ID", type=as_text)
        change.add_argument("--note", default="", metavar="TEXT", type=as_text)
    send = action("send", "send a message", 'all "main is frozen until noon"')
    send.add_argument("to", metavar="AGENT", type=as_text, help="a name, or all")
    send.add_argument("text", metavar="TEXT", type=as_text)


def run(args: argparse.Namespace) -> None:
    answer = request(GatewayClient.here(), *_request(args))
    text = answer.pop("text")
    if args.json:
        print_json(answer)
    elif answer.get("texts"):
        task = msgspec.convert(answer["task"], Task)
        texts = msgspec.convert(answer["texts"], TaskTexts)
        print(*render.task_lines(task, texts, time.time()), sep="\n")
    else:
        print(visible(text.removesuffix(render.THEN_WAIT)))


def _request(args: argparse.Namespace) -> tuple[str, str, dict[str, Any] | None]:
    if args.action == "add":
        instruction = read_stdin() if args.instruction == "-" else args.instruction
        asked = {"instruction": instruction, "context": args.context, "priority": args.priority, "to": args.to}
        return "POST", "/api/board/task", asked | {"after": args.after.replace(",", " ").split()}
    if args.action in ("cancel", "reopen"):
        status = "cancelled" if args.action == "cancel" else "open"
        return "POST", f"/api/board/task/{quote(args.id, safe='')}", {"status": status, "note": args.note}
    if args.action == "send":
        return "POST", "/api/board/message", {"to": args.to, "text": args.text}
    if args.action == "show":
        return "GET", f"/api/board?{urlencode({'id': args.id})}", None
    query = {"status": args.status or "", "offset": args.offset, "verbose": args.verbose}
    return "GET", f"/api/board?{urlencode(query)}", None
