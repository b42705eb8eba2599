"""Say whether a command would run, ask or be refused, and why. It runs nothing and needs no bridge.

example: hawser policy check 'git clean -fdx'
"""

import argparse
import sys
from pathlib import Path

lazy import msgspec

from services.cli.terminal.usage import Parser
lazy from services.cli.terminal.output import print_result
lazy from services.launcher.processes import running
lazy from services.lib.config.home import home_dir
lazy from services.lib.config.last_run import last_settings
lazy from services.lib.config.layers import load
lazy from services.lib.net.gateway_client import LOGIN_FILE
lazy from services.lib.runtime.text import visible
lazy from services.machine.joined.login import DEFAULTS
lazy from services.machine.policy import ShellKind, decide

MAX_BATCH_LINE = 2 << 20


def configure(parser: Parser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    check = actions.add_parser("check", help="judge a command", description=__doc__)
    add_one_of = check.exclusive_arguments(required=True)
    add_one_of("command", nargs="?", metavar="COMMAND", help="the whole line, as one argument")
    add_one_of("--batch", action="store_true", help='read {"shell", "command"} lines; write a verdict for each')
    check.add_argument("--shell", type=str.lower, choices=("bash", "powershell"), default="bash")
    check.add_argument("--cwd", type=Path, default=Path(), metavar="DIR", help="where it would run (default: here)")
    check.add_argument("--no-sandbox", action="store_true", help="judge as on a machine where no sandbox works")
    check.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    is_joined = (home_dir() / LOGIN_FILE).exists()
    settings = (last_settings() if running() else load(DEFAULTS if is_joined else None)).shell
    sandboxed = not args.no_sandbox and settings.sandbox != "none" and sys.platform != "win32"

    def check(command: str, shell: ShellKind) -> dict[str, str]:
        found = decide(command, shell, settings, sandboxed=sandboxed, cwd=args.cwd)
        return {"verdict": found.verdict, "reason": found.reason}

    if not args.batch:
        answer = check(args.command, args.shell)
        print_result(args.json, answer, visible(f"{answer['verdict']}: {answer['reason']}"))
        return 0

    class Line(msgspec.Struct):
        command: str
        shell: str = args.shell

    failed = False
    for number, text in enumerate(iter(lambda: sys.stdin.buffer.readline(MAX_BATCH_LINE), b""), 1):
        if len(text) == MAX_BATCH_LINE:
            print(f"hawser: line {number} is over {MAX_BATCH_LINE >> 20} MiB. Give one object a line.", file=sys.stderr)
            return 1
        if not text.strip():
            continue
        try:
            line = msgspec.json.decode(text.decode("utf-8-sig"), type=Line)
            answer = check(line.command, msgspec.convert(line.shell.lower(), ShellKind))
        except (ValueError, RecursionError) as error:
            # It still gets its answer, so that the others stay in step.
            wanted = '{"shell": "bash" or "powershell", "command": "…"} in UTF-8'
            answer = {"verdict": "deny", "reason": f"Line {number} is not {wanted}: {error}."}
            failed = True
            print(f"hawser: {visible(answer['reason'])}", file=sys.stderr)
        print(msgspec.json.encode(answer).decode(), flush=True)
    return int(failed)
