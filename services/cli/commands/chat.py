"""Ask your agents a question, and print the answer.

Any agent that waits on the board can answer; `hawser work` makes one of a command. The prompt and piped input are sent
together. Only the answer goes to stdout.

example: git diff | hawser chat "review this" --stream
"""

import argparse
import secrets
import sys
from contextlib import suppress

from bus_schema.board import FINISHED
from services.cli.client.board import as_text, read_stdin, request, say
from services.cli.terminal.output import print_json
from services.cli.terminal.usage import Parser
from services.lib.net.gateway_client import GatewayClient, GatewayError
from services.lib.runtime.text import visible
from services.lib.tools import Invalid

OUTAGE_SEC = 60


def configure(parser: Parser) -> None:
    parser.add_argument("prompt", metavar="PROMPT", nargs="*", type=as_text)
    add_one_of = parser.exclusive_arguments()
    add_one_of("--stream", action="store_true", help="print the answer as it is written")
    add_one_of("--json", action="store_true", help="print the answer with its id, thread, status and agent")
    parser.add_argument("--to", metavar="AGENT", type=as_text, default="", help="ask this agent only")
    parser.add_argument("--thread", metavar="ID", type=as_text, default="", help="continue that conversation")
    parser.add_argument("--wait", action="store_true", help="keep waiting though nobody listens yet")


def run(args: argparse.Namespace) -> int:
    client = GatewayClient.here()
    if not args.prompt and sys.stdin.isatty():
        say("Type your question, and end it with Ctrl-D.")
    piped = "" if args.prompt and sys.stdin.isatty() else read_stdin()
    prompt = "\n\n".join(part for part in (" ".join(args.prompt), piped) if part.strip())
    if not prompt:
        raise Invalid('There is no question. Give one, as in: hawser chat "what changed today?"')
    asked = {"prompt": prompt, "to": args.to, "thread": args.thread, "wait": args.wait}
    progress = request(client, "POST", "/agent/chat", asked | {"request_id": secrets.token_hex(12)})
    path = f"/agent/chat/{progress['id']}"
    answer = ""
    if first_notice := progress["notice"]:
        say(first_notice)
    try:
        # Each request ends as soon as there is more, so this streams even where event streams are held back.
        while progress["status"] not in FINISHED:
            progress = request(client, "GET", f"{path}?offset={progress['next_offset']}", patience=OUTAGE_SEC)
            answer += progress["answer"]
            if args.stream:
                _write(progress["answer"])
    except BaseException:
        with suppress(GatewayError):
            request(client, "DELETE", path)
        raise
    done = progress["status"] == "done"
    if args.json:
        facts = {name: progress[name] for name in ("id", "thread", "status", "notice")}
        print_json(facts | {"agent": progress["holder"], "answer": answer})
    elif answer and (done or args.stream):
        _write(("" if args.stream else answer) + ("" if answer.endswith("\n") else "\n"))
    if done:
        if not args.json:
            say(f"{progress['holder']} answered. Go on with --thread {progress['thread']}")
    elif first_notice and progress["notice"] == first_notice:
        say("hawser: Nobody came, so the question was withdrawn. --wait keeps it open.")
    else:
        by = f" ({progress['holder']})" if progress["holder"] else ""
        say(f"hawser: {progress['id']} {progress['status']}{by}. {progress['notice']}".rstrip())
    return not done


def _write(text: str) -> None:
    sys.stdout.buffer.write((visible(text.replace("\r\n", "\n")) if sys.stdout.isatty() else text).encode())
    sys.stdout.buffer.flush()
