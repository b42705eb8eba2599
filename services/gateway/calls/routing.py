"""Which tools a key sees, and where a call goes. These are plain decisions over the catalogue."""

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
from services.lib.tools.coerce_arguments import coerce_arguments, suggest

JOB_TOOL = "get_job"
MACHINE_ARGUMENT = {"type": "string", "description": "Default: local"}


class Route(msgspec.Struct):
    target: str
    spec: ToolSpec
    args: dict[str, Any]


def may_reach(key: Key, target: str) -> bool:
    machine = machine_name(target)
    return not (machine and key.machines) or machine in key.machines


def host_of(target: str) -> str:
    """Names the machine that a target runs on. A worker runs on the bridge's own."""
    return machine_name(target) or LOCAL


def may_use_servers(key: Key, target: str) -> bool:
    return SERVERS in key.grants and may_reach(key, machine_target(host_of(target)))


def may_call(key: Key, target: str, spec: ToolSpec) -> bool:
    if spec.grant and spec.grant not in key.grants:
        return False
    if spec.name == JOB_TOOL and target == GATEWAY:  # Whatever a key may call can become a job.
        return True
    if not spec.grant and key.grants == ("tools",):  # A container's key sees the declared commands alone.
        return False
    if not may_reach(key, machine_target(host_of(target)) if spec.server else target):
        return False
    return not key.tools or any(fnmatchcase(spec.name, glob) for glob in key.tools)


def away_notice(offer: Offer) -> str:
    """Says that a machine is away, if it is."""
    if not offer.presence or offer.presence.online:
        return ""
    seen = offer.presence.since
    return f"Machine {machine_name(offer.target)} is away: last seen {moment(seen)} ({span(time.time() - seen)} ago)."


def require_online(offer: Offer) -> None:
    if away := away_notice(offer):
        raise NotStarted(f"{away} Nothing ran. Try again when get_status shows it online.")


def _has_own_machine_argument(spec: ToolSpec) -> bool:
    return "machine" in spec.schema.get("properties", {})


def _by_trust(target: str) -> tuple[bool, bool, str]:
    """Sorts workers first, then the bridge's own machine, then joined machines."""
    return bool(machine_name(target)), host_of(target) != LOCAL, target


class Router:
    """One state of the catalogue."""

    def __init__(self, offers: Mapping[str, Offer]) -> None:
        self.offers = {target: offers[target] for target in sorted(offers, key=_by_trust)}
        self.tools: dict[str, dict[str, ToolSpec]] = {}
        """Specs by name, then by target. The bridge's own come first, so that no machine can take over a name."""
        for target, offer in self.offers.items():
            for spec in offer.tools:
                specs = self.tools.setdefault(spec.name, {})
                first_target, first = next(iter(specs.items()), (target, spec))
                # A worker's tool shares its name with no other, unless both come from MCP servers.
                if not specs or machine_name(first_target) or (first.server and spec.server):
                    specs[target] = spec

    def listing(self, key: Key) -> list[ToolSpec]:
        listed = []
        for specs in self.tools.values():
            spec = next((each for target, each in specs.items() if may_call(key, target, each)), None)
            if not spec or not spec.listed:
                continue
            if any(machine_name(target) and not _has_own_machine_argument(each) for target, each in specs.items()):
                properties = spec.schema.get("properties", {}) | {"machine": MACHINE_ARGUMENT}
                spec = msgspec.structs.replace(spec, schema=spec.schema | {"properties": properties})
            listed.append(spec)
        return listed

    def route(self, key: Key, name: str, args: dict[str, Any]) -> Route:
        specs = self.tools.get(name)
        if not specs:
            hint = suggest(name, [spec.name for spec in self.listing(key)])
            raise NotFound(f"There is no tool {name[:80]!r}.{hint} List the tools to see what this key can call.")
        target, spec = next(iter(specs.items()))
        # A server's tool that is meant for a machine must not run on the bridge's own server of that name.
        needs_choice = machine_name(target) or len(specs) > 1 or (spec.server and "machine" in args)
        if needs_choice and not _has_own_machine_argument(spec):
            args = dict(args)
            target = self._choose_target(key, name, args.pop("machine", None))
            spec = specs[target]
        if not may_call(key, target, spec):
            lacks = f"lacks the grant {spec.grant!r}" if spec.grant not in ("", *key.grants) else "is not allowed it"
            raise Refused(f"This key can't call {name}: it {lacks}. Ask the owner for a key that can.")
        if target != machine_target(LOCAL):  # The bridge's own machine is only ever restarting, so calls wait for it.
            require_online(self.offers[target])
        return Route(target, spec, args if spec.definition is not None else coerce_arguments(spec.schema, args))

    def _choose_target(self, key: Key, name: str, argument: object) -> str:
        """A call goes to the machine that it names; or else to `local`; or else to the only one that it can mean."""
        specs = self.tools[name]
        is_named = argument not in (None, "")
        machine = LOCAL
        if is_named:
            machine = argument.lower() if isinstance(argument, str) else ""
        usual = machine_target(machine)
        if usual in specs and may_reach(key, usual):  # This case's cost must not grow with the number of machines.
            return usual
        reachable = {host_of(target): target for target in reversed(specs) if may_reach(key, target)}
        if not reachable:
            raise Refused(f"This key is limited to {', '.join(key.machines)}, where {name} is not offered.")
        if machine in reachable:
            return reachable[machine]
        choices = ", ".join(sorted(reachable)[:20])
        if is_named:
            raise NotFound(f"{name} is not offered on {str(argument)[:64]!r} to this key. It is on: {choices}.")
        target, *others = reachable.values()
        if others or self._may_mean_local(key, specs[target]):
            raise Invalid(f"Say where with the argument 'machine'. {name} is offered on: {choices}.")
        return target

    def _may_mean_local(self, key: Key, spec: ToolSpec) -> bool:
        """A call of a built-in tool must not land on another machine just because `local` has it switched off."""
        is_built_in = spec.grant not in ("tools", SERVERS)
        return is_built_in and sum(1 for target in self.offers if machine_name(target) and may_reach(key, target)) > 1
