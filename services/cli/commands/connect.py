"""Make a key for a client, and print what to paste there.

The key has every agent grant but web; a dev container's has only the declared tools. --allow picks others.

example: hawser connect claude-code
"""

import argparse
import sys
from contextlib import suppress

from services.cli.terminal.key_options import add_key_options, key_request
from services.cli.terminal.output import print_json
from services.lib.client_guides import CLIENTS, guide, invitation
from services.lib.tools import Invalid
lazy from bus_schema.streams import GATEWAY
lazy from services.lib.bus.owner import ask
lazy from services.lib.config.last_run import last_config_path, last_settings
lazy from services.lib.config.layers import ConfigError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("client", nargs="?", metavar="CLIENT", type=str.lower, choices=CLIENTS, help=", ".join(CLIENTS))
    parser.add_argument("--label", metavar="L", help="the key's label, and the agent's name on the board (CLIENT)")
    parser.add_argument("--remote", action="store_true", help="the client runs elsewhere: use the public address")
    add_key_options(parser)


def run(args: argparse.Namespace) -> None:
    if not args.client:
        raise Invalid(f"Name the client, as in `hawser connect chatgpt`. It is one of: {', '.join(CLIENTS)}.")
    key = key_request(args, args.client if args.label is None else args.label, CLIENTS[args.client].grants)
    made = guide(args.client, ask(GATEWAY, invitation(args.client, key, args.remote)), args.remote)
    with suppress(ConfigError):  # A bad edit is reported elsewhere, and must not hide the new key.
        if key.grants == ("tools",) and not last_settings().tools:
            made.notes.append(f"No tools are declared yet. List them under `tools:` in {last_config_path()}.")
    if args.json:
        print_json(made)
    else:
        print(f"{made.allows}\nIt is shown only now. `hawser key revoke {made.id}` ends it.\n")
        for number, step in enumerate(made.steps, 1):
            print(f"{number}. {step.text}")
            if step.paste:
                print("", *(f"   {line}" for line in step.paste.splitlines()), "", sep="\n")
    for note in made.notes:
        print(f"Note: {note}", file=sys.stderr)
