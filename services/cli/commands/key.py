"""Make, list and revoke keys.

example: hawser key create --label reviewer --allow read --ttl-days 7
"""

import argparse
import sys

import msgspec

from bus_schema.bundle import unpack_bundle
from bus_schema.keys import ListKeys, RevokeKey
from bus_schema.streams import GATEWAY
from services.cli.terminal.key_options import add_key_options, key_request
from services.cli.terminal.output import print_json, print_table
from services.lib.client_guides import describe_key
from services.lib.config.loopback import is_loopback
from services.lib.runtime.text import moment


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    create = actions.add_parser(
        "create",
        help="make a key",
        description="Make a key, and show it once. Without --allow it may only chat.",
        epilog="example: hawser key create --label ci --allow read",
    )
    create.add_argument("--label", required=True, metavar="L", help="who or what it is for")
    add_key_options(create)
    listing = actions.add_parser(
        "list",
        help="list the keys",
        description="List the keys, OAuth logins among them.",
        epilog="example: hawser key list --include-revoked",
    )
    listing.add_argument("--include-revoked", action="store_true", help="also those that have ended")
    listing.add_argument("--json", action="store_true", help="print JSON")
    revoke = actions.add_parser(
        "revoke",
        help="end a key at once",
        description="End a key, its descendants and their jobs.",
        epilog="example: hawser key revoke k_3f9a01c2d4",
    )
    revoke.add_argument("id", metavar="ID")
    revoke.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    {"create": _create, "list": _list, "revoke": _revoke}[args.action](args)


def _create(args: argparse.Namespace) -> None:
    from services.lib.bus.owner import ask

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
    bundle, login = unpack_bundle(packed), f"hawser login {packed}"
    if is_loopback(bundle.gateway):
        lines = [login]
    else:
        trust = " --trust-network" if bundle.gateway.startswith("http:") else ""
        lines = [f"curl -fsSL {bundle.gateway}/install/cli | sh", login + trust]
    return lines + ["hawser agent-shell"] * bool(bundle.offers)


def _list(args: argparse.Namespace) -> None:
    from services.lib.bus.owner import ask

    found = ask(GATEWAY, ListKeys(args.include_revoked))
    pairs = [(key, found.use[key.id]) for key in found.keys]
    if args.json:
        print_json(
            [msgspec.structs.asdict(key) | {"uses": use.uses, "last_use": use.last or None} for key, use in pairs]
        )
    elif not pairs:
        print("There are no keys. Make one with `hawser connect` or `hawser key create`.")
    else:
        rows = [
            (
                key.id,
                key.label,
                ",".join(key.grants),
                moment(key.issued),
                f"ended {moment(key.revoked)}" if key.revoked else moment(key.expires),
                use.uses,
                moment(use.last) if use.last else "never",
                key.parent,
            )
            for key, use in pairs
        ]
        print_table(("ID", "LABEL", "GRANTS", "ISSUED", "EXPIRES", "USES", "LAST USE", "PARENT"), rows)


def _revoke(args: argparse.Namespace) -> None:
    from services.lib.bus.owner import ask

    ended = ask(GATEWAY, RevokeKey(args.id)).keys
    if args.json:
        print_json([key.id for key in ended])
    else:
        print("\n".join(f"Revoked {key.id} ({key.label})." for key in ended) or f"{args.id} had already ended.")
