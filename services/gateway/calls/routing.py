"""Which tools a key sees, and where a call goes. Plain decisions over the catalogue."""

import time
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from bus_schema.catalogue import Offer, ToolSpec
from bus_schema.keys import Key
from bus_schema.mcp import SERVERS
from bus_schema.streams import GATEWAY, LOCAL, machine_name, machine_target
from services.lib.runtime.text import moment, span
from services.lib.tools import Invalid, NotFound, NotStarted, Refused
from services.lib.tools.coerce_arguments import suggest, understand

JOB_TOOL = "get_job"
MACHINE_ARGUMENT = {"type": "string", "description": "Default: local"}


class Route(msgspec.Struct):
    target: str
    spec: ToolSpec
    args: dict[str, Any]


def may_reach(key: Key, target: str) -> bool:
    machine = machine_name(target)
    return not (machine and key.machines) or machine in key.machines


def may_call(key: Key, target: str, spec: ToolSpec) -> bool:
    if spec.grant and spec.grant not in key.grants:
        return False
    if spec.name == JOB_TOOL and target == GATEWAY:  # Whatever a key may call can become a job.
        return True
    if not spec.grant and key.grants == ("tools",):  # A container's key sees the declared commands alone.
        return False
    # A worker's MCP servers run on the bridge's own machine.
    place = machine_target(LOCAL) if spec.server and not machine_name(target) else target
    return may_reach(key, place) and (not key.tools or any(fnmatchcase(spec.name, glob) for glob in key.tools))


def absence(offer: Offer) -> str:
    """Says that a machine is away, if it is."""
    if not offer.presence or offer.presence.online:
        return ""
    seen = offer.presence.since
    return f"Machine {machine_name(offer.target)} is away: last seen {moment(seen)} ({span(time.time() - seen)} ago)."


def takes_machine(target: str, spec: ToolSpec) -> bool:
    return bool(machine_name(target)) and "machine" not in spec.schema.get("properties", {})


def _trust(target: str) -> tuple[int, str]:
    return (0 if not machine_name(target) else 1 if machine_name(target) == LOCAL else 2), target


class Router:
    """One state of the catalogue."""

    def __init__(self, offers: Mapping[str, Offer]) -> None:
        self.offers = {target: offers[target] for target in sorted(offers, key=_trust)}
        self.tools: dict[str, dict[str, ToolSpec]] = {}
        """By name, then by target. The bridge's own come first, so that no machine can take over a name."""
        for target, offer in self.offers.items():
            for spec in offer.tools:
                places = self.tools.setdefault(spec.name, {})
                first_target, first = next(iter(places.items()), (target, spec))
                if not places or machine_name(first_target) or (first.server and spec.server):
                    places[target] = spec

    def listing(self, key: Key) -> list[ToolSpec]:
        listed = []
        for name, places in self.tools.items():
            first = next(((target, spec) for target, spec in places.items() if may_call(key, target, spec)), None)
            if first and first[1].listed:
                spec = first[1]
                if any(takes_machine(target, each) for target, each in self.tools[name].items()):
                    properties = spec.schema.get("properties", {}) | {"machine": MACHINE_ARGUMENT}
                    spec = msgspec.structs.replace(spec, schema=spec.schema | {"properties": properties})
                listed.append(spec)
        return listed

    def route(self, key: Key, name: str, args: dict[str, Any]) -> Route:
        places = self.tools.get(name)
        if not places:
            hint = suggest(name, [spec.name for spec in self.listing(key)])
            raise NotFound(f"There is no tool {name[:80]!r}.{hint} List the tools to see what this key can call.")
        target, spec = next(iter(places.items()))
        # A server's tool that is meant for a machine must not run on the bridge's own server of that name.
        is_placed = machine_name(target) or len(places) > 1 or (spec.server and "machine" in args)
        if is_placed and "machine" not in spec.schema.get("properties", {}):
            args = dict(args)
            target = self._choose(key, name, args.pop("machine", None))
            spec = places[target]
        if not may_call(key, target, spec):
            lacks = f"lacks the grant {spec.grant!r}" if spec.grant not in ("", *key.grants) else "is not allowed it"
            raise Refused(f"This key can't call {name}: it {lacks}. Ask the owner for a key that can.")
        # The bridge's own machine is only ever restarting, so its calls wait for it.
        if target != machine_target(LOCAL) and (away := absence(self.offers[target])):
            raise NotStarted(f"{away} Nothing ran. Try again when get_status shows it online.")
        return Route(target, spec, args if spec.definition is not None else understand(spec.schema, args))

    def _choose(self, key: Key, name: str, machine: object) -> str:
        places = self.tools[name]
        wanted = machine_target(machine.lower() if isinstance(machine, str) and machine else LOCAL)
        if isinstance(machine, str | None) and wanted in places and may_reach(key, wanted):
            return wanted  # The usual case, whose cost must not grow with the number of machines.
        named = {machine_name(target) or LOCAL: target for target in reversed(places) if may_reach(key, target)}
        if not named:
            raise Refused(f"This key is limited to {', '.join(key.machines)}, where {name} is not offered.")
        choices = ", ".join(sorted(named)[:20])
        if machine is None or machine == "":
            if LOCAL in named:
                return named[LOCAL]
            # A call meant for the bridge's own machine must not land on another just because it is switched off there.
            if len(named) == 1 and (
                places[next(iter(named.values()))].grant in ("tools", "servers") or self._alone(key)
            ):
                return next(iter(named.values()))
            raise Invalid(f"Say where with the argument 'machine'. {name} is offered on: {choices}.")
        if not isinstance(machine, str) or machine.lower() not in named:
            raise NotFound(f"{name} is not offered on {str(machine)[:64]!r} to this key. It is on: {choices}.")
        return named[machine.lower()]

    def _alone(self, key: Key) -> bool:
        return sum(1 for target in self.offers if machine_name(target) and may_reach(key, target)) == 1


def may_use_servers(key: Key, target: str) -> bool:
    """A worker's servers run on the bridge's own machine."""
    return SERVERS in key.grants and may_reach(key, target if machine_name(target) else machine_target(LOCAL))
