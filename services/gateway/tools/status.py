"""`get_status`, and the instructions that a client gets when it connects."""

import asyncio

from bus_schema.calls import Describe
from bus_schema.catalogue import Offer
from bus_schema.keys import Key
from bus_schema.streams import GATEWAY, LOCAL, machine_name, machine_target
from services.gateway.calls.context import Gateway
from services.gateway.calls.routing import away_notice, may_reach
from services.lib.config.addresses import listening_ports
from services.lib.config.loopback import is_loopback
from services.lib.runtime.text import moment
from services.lib.tools import Args, Call, Failed, Part, bind, tool
from services.lib.tools.paging import fill_page

ANSWER_SEC = 1.5
MACHINES_DESCRIBED = 10
MACHINE_GRANTS = {"read", "write", "shell", "servers", "skills", "web"}


@tool("", read_only=True)
async def get_status(args: Args, call: Call, gateway: Gateway) -> str:
    """Shows what this key may do: its grants, each machine with its roots and rules, MCP servers and the board."""
    key = gateway.keys.get(call.caller.key)
    offers = [offer for target, offer in gateway.router.offers.items() if _may_know(key, target)]
    machines = [offer for offer in offers if machine_name(offer.target)]
    workers = [offer for offer in offers if not machine_name(offer.target)]
    described = machines[:MACHINES_DESCRIBED] + workers
    lines = [f"Key {key.label}: grants {', '.join(key.grants) or 'none'}; expires {moment(key.expires)}."]
    if key.tools:
        lines.append(f"Only these tools: {', '.join(key.tools)}.")
    else:
        lines += await asyncio.gather(*(_describe(gateway, key, offer) for offer in described))
        if others := machines[MACHINES_DESCRIBED:]:
            names = (machine_name(offer.target) + (" (away)" if away_notice(offer) else "") for offer in others)
            shown, more = fill_page(names, 4000)
            lines.append(f"{len(others)} more machines: {', '.join(shown)}{' …' if more else ''}")
    return "\n".join(filter(None, lines))


def _may_know(key: Key, target: str) -> bool:
    """A key that can do nothing on machines learns nothing of them."""
    if machine_name(target):
        return may_reach(key, target) and not MACHINE_GRANTS.isdisjoint(key.grants)
    return target != GATEWAY


async def _describe(gateway: Gateway, key: Key, offer: Offer) -> str:
    if away := away_notice(offer):
        return away
    name = machine_name(offer.target)
    try:
        text = (await gateway.bus.call(offer.target, Describe(), key.caller, ANSWER_SEC)).text[:8000]
    except Failed:
        return f"{f'Machine {name}' if name else offer.target} does not answer just now."
    return "\n  ".join([f"Machine {name}:", *text.splitlines()]) if name else text


async def instructions(gateway: Gateway, key: Key) -> str:
    lines = [
        "Hawser bridges you to its owner's machines. Every call is recorded. A refusal says what to do next: "
        "follow that, and don't look for a way around it. A slow call returns a job id for get_job."
    ]
    local = gateway.router.offers.get(machine_target(LOCAL))
    if local and _may_know(key, local.target) and not key.tools:
        lines += [await _describe(gateway, key, local), "get_status shows other machines, servers and the board."]
    return "\n".join(lines)


def install(gateway: Gateway) -> None:
    # The ports are read once, since an edit of them takes a restart.
    ports = [f"{host} port {port}" for host, port, _ in listening_ports(gateway.settings.now) if not _is_local(host)]
    facts = {"network": f"listens on {' and '.join(ports)}, without encryption"} if ports else {}
    gateway.toolbox.put("status", Part(bind(gateway, get_status), facts=facts))


def _is_local(host: str) -> bool:
    return is_loopback(f"//[{host}]" if ":" in host else f"//{host}")
