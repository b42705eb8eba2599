"""List the bridge's machines, make one dial again, or forget one.

example: hawser machines forget old-laptop
"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", default="list", choices=("list", "reconnect", "forget"), help="list by default")
    add("name", nargs="?", metavar="NAME", help="the machine to reconnect or forget")
    add("--json", action="store_true", help="print the list as JSON")


def run(args: argparse.Namespace) -> None:
    from bus_schema.link import HUB, ForgetMachine, ReconnectMachine
    from services.lib.bus.owner import ask
    from services.lib.tools import Invalid

    if args.action == "list":
        return _list(args.json)
    if not args.name:
        raise Invalid(f"Name the machine: `hawser machines {args.action} NAME`.")
    print(ask(HUB, ForgetMachine(args.name) if args.action == "forget" else ReconnectMachine(args.name)).text)


def _list(as_json: bool) -> None:
    import asyncio

    from bus_schema.catalogue import Offer
    from bus_schema.streams import machine_name
    from services.cli.terminal.output import print_json, print_table
    from services.lib.bus import Catalogue
    from services.lib.bus.owner import owner_bus
    from services.lib.runtime.text import moment

    async def offers() -> dict[str, Offer]:
        async with owner_bus() as bus:
            return (await Catalogue(bus).open()).offers

    found = [
        (machine_name(target), offer, offer.presence)
        for target, offer in sorted(asyncio.run(offers()).items())
        if offer.presence
    ]
    if as_json:
        return print_json(
            [
                {"name": name, "online": seen.online, "since": seen.since, "key": seen.key, "address": seen.address}
                | {"facts": offer.facts, "warnings": offer.warnings, "tools": [spec.name for spec in offer.tools]}
                for name, offer, seen in found
            ]
        )
    rows = [
        (name, "online" if seen.online else "away", moment(seen.since), seen.key, *map(offer.facts.get, _FACTS))
        for name, offer, seen in found
    ]
    print_table(("NAME", "STATE", "SINCE", "KEY", "SYSTEM", "VERSION"), rows)


_FACTS = ("os", "version")
