"""Turn a command into an agent that takes tasks and chats from the board.

Each task is given to COMMAND on stdin. Its stdout is the result, and its exit code says done or failed. COMMAND is not
confined, so it gets only the owner's tasks unless --from names other keys.

example: hawser work -- claude -p
"""

import argparse
import re
import shutil
from pathlib import Path

from services.cli.client.board import as_text
from services.cli.work.loop import Worker
from services.lib.net.gateway_client import GatewayClient
from services.lib.tools import NotFound
from services.task_board.model.inputs import MAX_NAME, agent_name, name_from_label

MAX_CONCURRENCY = 32


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--name", metavar="N", type=as_text, help="its name on the board (default: COMMAND-work)")
    about = "also take the tasks of these keys, who can then make COMMAND do anything it can"
    add("--from", dest="senders", metavar="KEY_ID,…", type=_key_ids, action="extend", default=[], help=about)
    add("--concurrency", metavar="N", type=_concurrency, default=1, help="tasks at once (default: 1)")
    add("command", metavar="COMMAND", nargs="+", help="the program and its arguments, after --")


def run(args: argparse.Namespace) -> None:
    if not (program := shutil.which(args.command[0])):
        raise NotFound(f"There is no program {args.command[0]!r} to run. Check its name and your PATH.")
    name = agent_name(args.name or f"{name_from_label(Path(program).stem)[: MAX_NAME - 5]}-work")
    Worker(GatewayClient.here(), name, args.senders, [program, *args.command[1:]]).run(args.concurrency)


def _key_ids(text: str) -> list[str]:
    ids = text.lower().replace(",", " ").split()
    for id in ids:
        if not re.fullmatch(r"k_[0-9a-f]{10}", id):
            raise argparse.ArgumentTypeError("give key ids such as k_3f9a01c2d4, as `hawser key list` shows them")
    return ids


def _concurrency(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= MAX_CONCURRENCY:
        raise argparse.ArgumentTypeError(f"give a number from 1 to {MAX_CONCURRENCY}")
    return int(text)
