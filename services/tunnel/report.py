"""The tunnel's state, and what the owner is told of it. Nothing here does I/O."""

import msgspec

from bus_schema.keys import KeyList
from bus_schema.tunnel import TunnelState
from services.lib.config.addresses import dialable
from services.lib.config.settings import Settings
from services.lib.tools import Part
from services.tunnel.cloudflared import Plan
from services.tunnel.supervisor import TunnelSupervisor

NAMES_SHOWN = 8


def settings_problem(settings: Settings) -> str:
    """Says why these settings open no tunnel, if they don't."""
    if settings.tunnel.token and not settings.gateway.public_url:
        return "A named tunnel needs gateway.public_url: the https address that you gave it in Cloudflare's dashboard."
    if settings.gateway.public_url and not settings.tunnel.token:
        return "No tunnel is opened, since gateway.public_url names a proxy of your own. For a quick tunnel, remove it."
    return ""


def plans(settings: Settings, has_machines: bool) -> tuple[Plan | None, Plan | None]:
    """Returns the plans for the gateway and for the hub. The console has none."""
    tunnel, gateway, hub = settings.tunnel, settings.gateway, settings.shell_hub
    if settings_problem(settings):
        return None, None
    to_gateway = Plan(tunnel.program, f"http://{dialable(gateway.host)}:{gateway.port}", (tunnel.token or "").strip())
    to_hub = Plan(tunnel.program, f"http://{dialable(hub.host or gateway.host)}:{hub.port}")
    return to_gateway, to_hub if has_machines and not hub.public_url else None


def state_of(settings: Settings, gateway: TunnelSupervisor, hub: TunnelSupervisor, keys: KeyList) -> TunnelState:
    if problem := settings_problem(settings):
        return TunnelState("failing" if settings.tunnel.token else "off", problem=problem)
    named = (settings.gateway.public_url or "").rstrip("/")
    state = TunnelState("starting", temporary=not named, gateway=named or gateway.address, hub=hub.address)
    if gateway.ready or gateway.problem:
        state.state = "up" if gateway.ready else "failing"
    state.problem = gateway.problem or (hub.problem and f"The hub's tunnel: {hub.problem}")
    if state.gateway:
        state.stranded = stranded(keys, state.gateway)
    return state


def stranded(keys: KeyList, address: str) -> list[str]:
    """Lists the keys that know only an earlier address. A login is not named beside the key that it ends with."""
    left = {key.id: key for key in keys.keys if keys.use[key.id].via not in ("", address)}
    shown = [key for key in left.values() if key.parent not in left or left[key.parent].label != key.label]
    return [f"{key.label} ({key.id})" for key in shown]


def reconnect_notice(state: TunnelState) -> str:
    if not state.stranded:
        return ""
    more = len(state.stranded) - NAMES_SHOWN
    names = ", ".join(state.stranded[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
    return f"The public address has changed. Revoke these keys, then `hawser connect` their clients again: {names}."


def part_of(state: TunnelState) -> Part:
    lasting = " (until the tunnel stops)" if state.temporary else ""
    facts = {"public": f"{state.gateway}/mcp{lasting}" if state.state == "up" else f"the tunnel is {state.state}"}
    facts |= {"public hub": state.hub} if state.hub else {}
    warnings = [warning for warning in (state.problem, reconnect_notice(state)) if warning]
    return Part(facts=facts, warnings=warnings, extra=msgspec.structs.asdict(state))
