"""List the bridge's machines, make one dial again, or forget one.

example: hawser machines forget old-laptop
"""

import argparse

lazy from bus_schema.link import HUB, ForgetMachine, ReconnectMachine
lazy from bus_schema.streams import machine_name
lazy from services.cli.client.catalogue import read_offers
lazy from services.cli.terminal.output import print_json, print_table
lazy from services.lib.bus.owner import ask
lazy from services.lib.runtime.text import moment
lazy from services.lib.tools import Invalid


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", default="list", choices=("list", "reconnect", "forget"), help="list by default")
    add("name", nargs="?", metavar="NAME", help="the machine to reconnect or forget")
    add("--json", action="store_true", help="print the list as JSON")


def run(args: argparse.Namespace) -> None:
    if args.action == "list":
        return _list(args.json)
    if not args.name:
        raise Invalid(f"Name the machine: `hawser machines {args.action} NAME`.")
    print(ask(HUB, ForgetMachine(args.name) if args.action == "forget" else ReconnectMachine(args.name)).text)


def _list(as_json: bool) -> None:
    offers = sorted(read_offers().items())
    found = [(machine_name(target), offer, offer.presence) for target, offer in offers if offer.presence]
    if as_json:
        entries = [
            {"name": name, "online": seen.online, "since": seen.since, "key": seen.key, "address": seen.address}
            | {"facts": offer.facts, "warnings": offer.warnings, "tools": [spec.name for spec in offer.tools]}
            for name, offer, seen in found
        ]
        return print_json(entries)
    facts = ("os", "version")
    rows = [
        (name, "online" if seen.online else "away", moment(seen.since), seen.key, *map(offer.facts.get, facts))
        for name, offer, seen in found
    ]
    print_table(("NAME", "STATE", "SINCE", "KEY", "SYSTEM", "VERSION"), rows)
