"""Checks on a bridge that runs."""

import asyncio
from collections.abc import Iterator

from bus_schema.audit import AUDIT
from bus_schema.calls import Describe
from bus_schema.catalogue import Offer
from bus_schema.console import CONSOLE
from bus_schema.mcp import servers_of
from bus_schema.streams import GATEWAY, LOCAL, machine_name, machine_target
from bus_schema.tunnel import TUNNEL
from services.cli.doctor.finding import Finding
from services.cli.doctor.sandbox import probe_sandbox
from services.lib.bus import Bus, Catalogue, audit_feed
from services.lib.bus.owner import owner_bus
from services.lib.bus.serving import is_paused
from services.lib.config.addresses import saved_addresses
from services.lib.config.home import home_dir
from services.lib.config.settings import Settings
from services.lib.net.gateway_client import is_healthy
from services.lib.tools import Failed

ANSWER_SEC = 4
LAG_SEC = 30


async def examine_running(settings: Settings) -> list[Finding]:
    logs = home_dir() / "logs"
    try:
        async with owner_bus() as bus:
            offers = (await Catalogue(bus).open()).offers
            targets = [GATEWAY, AUDIT, machine_target(LOCAL), *([CONSOLE] if settings.console.enabled else [])]
            silent = list(filter(None, await asyncio.gather(*(_silent(bus, target) for target in targets))))
            lag = await audit_feed.audit_lag(bus)
            paused = await is_paused(bus)
    except Failed:
        mend = f"See {logs / 'redis.log'}; then `hawser down` and `hawser up`."
        return [Finding("bridge", "fault", "Its workers run, and its Redis does not answer.", mend)]
    found = [Finding("bridge", "fault", f"{name} does not answer.", f"See its log in {logs}.") for name in silent]
    found = found or [Finding("bridge", "ok", f"{', '.join(targets)} answer")]
    if paused:
        found.append(Finding("bridge", "warning", "It is paused.", "`hawser resume` goes on."))
    url = saved_addresses().get("gateway", "")
    if is_healthy(url):
        found.append(Finding("ports", "ok", f"{url} takes calls"))
    else:
        found.append(Finding("ports", "fault", f"{url} takes no calls.", f"See {logs / 'gateway.log'}."))
    if lag > LAG_SEC:
        mend = f"Free some disk space, and see {logs / 'audit.log'}."
        found.append(Finding("audit", "fault", f"Records have waited {lag:.0f} s to be written.", mend))
    return [*found, await _sandbox(offers, settings), _tunnel(offers), *_machines_and_servers(offers)]


async def _silent(bus: Bus, target: str) -> str:
    try:
        await bus.call(target, Describe(), timeout=ANSWER_SEC)
    except Failed:
        return target
    return ""


async def _sandbox(offers: dict[str, Offer], settings: Settings) -> Finding:
    local = offers.get(machine_target(LOCAL))
    sandbox = local.facts.get("sandbox", "none") if local else "none"
    if sandbox != "none":
        return Finding("sandbox", "ok", f"{sandbox} is in force")
    found = await probe_sandbox(settings.shell)
    if found.state != "ok" or not settings.shell.enabled:
        return found
    mend = "Start the bridge again, without `--sandbox none`."
    return Finding("sandbox", "warning", "One works here, and the bridge runs without it.", mend)


def _tunnel(offers: dict[str, Offer]) -> Finding:
    tunnel = offers[TUNNEL].extras.get("tunnel", {}) if TUNNEL in offers else {}
    if problem := tunnel.get("problem"):
        return Finding("tunnel", "fault", problem)
    return Finding("tunnel", "ok", f"{tunnel.get('state', 'off')} {tunnel.get('gateway', '')}".strip())


def _machines_and_servers(offers: dict[str, Offer]) -> Iterator[Finding]:
    for target, offer in sorted(offers.items()):
        if offer.presence and not offer.presence.online:
            yield Finding("machine", "warning", f"{machine_name(target)} is away.", "Run `hawser agent-shell` there.")
            continue
        for server in servers_of(offer):
            name = f"{server.name} on {machine_name(target)}" if offer.presence else server.name
            if server.state == "failed":
                mend = "Mend its entry under `servers:`; a saved change starts it again."
                yield Finding("server", "fault", f"{name}: {server.detail}", mend)
            else:
                yield Finding("server", "ok", f"{name}: {server.state.replace('_', ' ')}, {server.tools} tools")
