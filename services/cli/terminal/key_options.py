"""The options that say what a new key allows, for `key create` and `connect`."""

import argparse
import os

from bus_schema.base import AGENT_GRANTS
from bus_schema.keys import CreateKey


def _names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(",") if name.strip())
    if not names:  # An empty variable in a script must not make a key without its limit.
        raise argparse.ArgumentTypeError("give at least one name")
    return names


def add_key_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    grants = f"grants: {', '.join(AGENT_GRANTS)}, or agent for all of those; audit; keys"
    add("--allow", type=_names, metavar="G,…", help=grants)
    add("--machines", type=_names, default=(), metavar="M,…", help="only these machines")
    add("--roots", type=_names, default=(), metavar="DIR,…", help="only these folders within the roots")
    add("--tools", type=_names, default=(), metavar="GLOB,…", help="only these tools")
    add("--enable-shell", action="store_true", help="the machine that logs in with it may offer its shell")
    add("--enable-files", action="store_true", help="the machine that logs in with it may offer its files")
    add("--ttl-days", type=float, metavar="N", help="how long it lasts (90; 365 at most)")
    add("--parent", default="", metavar="ID", help="it is no wider than this key, and ends with it")
    add("--json", action="store_true", help="print JSON")


def key_request(args: argparse.Namespace, label: str, default_grants: tuple[str, ...]) -> CreateKey:
    roots = tuple(root if root[1:2] == ":" else os.path.abspath(os.path.expanduser(root)) for root in args.roots)
    offers = tuple(name for name, is_on in (("shell", args.enable_shell), ("files", args.enable_files)) if is_on)
    machines = tuple(name.lower() for name in args.machines)
    grants = args.allow or default_grants
    return CreateKey(label, grants, machines, roots, args.tools, offers, args.ttl_days, args.parent)
