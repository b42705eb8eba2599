"""Make, list and revoke keys.

example: hawser key create --label reviewer --allow read --ttl-days 7
"""

import argparse
import sys

from msgspec.structs import asdict

from bus_schema.bundle import unpack_bundle
from bus_schema.keys import ListKeys, RevokeKey
from bus_schema.streams import GATEWAY
from services.cli.terminal.key_options import add_key_options, key_request
from services.cli.terminal.output import print_json, print_result, print_table
from services.cli.terminal.usage import add_action
from services.lib.client_guides import describe_key
from services.lib.config.loopback import is_loopback
from services.lib.runtime.text import moment
lazy from services.lib.bus.owner import ask


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    about = "Make a key, and show it once. Without --allow it may only chat."
    create = add_action(actions, "create", "make a key", "--label ci --allow read", about)
    create.add_argument("--label", required=True, metavar="L", help="who or what it is for")
    add_key_options(create)
    about = "List the keys, OAuth logins among them."
    listing = add_action(actions, "list", "list the keys", "--include-revoked", about)
    listing.add_argument("--include-revoked", action="store_true", help="also those that have ended")
    listing.add_argument("--json", action="store_true", help="print JSON")
    about = "End a key, its descendants and their jobs."
    revoke = add_action(actions, "revoke", "end a key at once", "k_3f9a01c2d4", about)
    revoke.add_argument("id", metavar="ID")
    revoke.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    {"create": _create, "list": _list, "revoke": _revoke}[args.action](args)


def _create(args: argparse.Namespace) -> None:
    made = ask(GATEWAY, key_request(args, args.label, ("chat",)))
    if args.json:
        print_json({"id": made.key.id, "key": made.secret, "bundle": made.bundle})
    else:
        print(f"{describe_key(made.key)} It is shown only now:\n\n  {made.secret}\n")
        if made.bundle:
            print("To use it from another machine, run there:\n", *login_lines(made.bundle), sep="\n  ", end="\n\n")
    for warning in made.warnings:
        print(f"Note: {warning}", file=sys.stderr)


def login_lines(packed: str) -> list[str]:
    bundle = unpack_bundle(packed)
    lines = [f"hawser login {packed}"]
    if not is_loopback(bundle.gateway):
        trust = " --trust-network" if bundle.gateway.startswith("http:") else ""
        lines = [f"curl -fsSL {bundle.gateway}/install/cli | sh", lines[0] + trust]
    return [*lines, "hawser agent-shell"] if bundle.offers else lines


def _list(args: argparse.Namespace) -> None:
    found = ask(GATEWAY, ListKeys(args.include_revoked))
    pairs = [(key, found.use[key.id]) for key in found.keys]
    if args.json:
        print_json([asdict(key) | {"uses": use.uses, "last_use": use.last or None} for key, use in pairs])
    elif not pairs:
        print("There are no keys. Make one with `hawser connect` or `hawser key create`.")
    else:
        rows = []
        for key, use in pairs:
            issued = moment(key.issued)
            expires = f"ended {moment(key.revoked)}" if key.revoked else moment(key.expires)
            last_use = moment(use.last) if use.last else "never"
            rows.append((key.id, key.label, ",".join(key.grants), issued, expires, use.uses, last_use, key.parent))
        print_table(("ID", "LABEL", "GRANTS", "ISSUED", "EXPIRES", "USES", "LAST USE", "PARENT"), rows)


def _revoke(args: argparse.Namespace) -> None:
    ended = ask(GATEWAY, RevokeKey(args.id)).keys
    text = "\n".join(f"Revoked {key.id} ({key.label})." for key in ended) or f"{args.id} had already ended."
    print_result(args.json, [key.id for key in ended], text)
