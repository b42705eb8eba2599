"""What is exposed, and to whom: for `up` and `status`."""

from contextlib import suppress
from typing import Any

from bus_schema.approvals import ListApprovals
from bus_schema.keys import ListKeys
from bus_schema.streams import GATEWAY, machine_name
from services.launcher.crashes import recent_crashes
from services.launcher.outside_redis import without_password
from services.launcher.processes import LAUNCHER, running
from services.lib.bus import Catalogue
from services.lib.bus.owner import owner_bus
from services.lib.bus.serving import is_paused
from services.lib.config.addresses import saved_addresses
from services.lib.config.home import home_dir
from services.lib.config.last_run import last_config_path
from services.lib.runtime.text import moment, one_line
from services.lib.tools import Failed

MACHINES_SHOWN = 20


async def gather_overview() -> dict[str, Any]:
    addresses = saved_addresses()
    keys = []
    waiting = 0
    warnings = []
    async with owner_bus() as bus:
        offers = sorted((await Catalogue(bus).open()).offers.items())
        paused = await is_paused(bus)
        try:
            keys = [key.label for key in (await bus.call(GATEWAY, ListKeys(), timeout=3)).keys]
            waiting = len((await bus.call(GATEWAY, ListApprovals(), timeout=3)).waiting)
        except Failed:
            warnings.append("The gateway does not answer. See its log under the home.")
    redis = without_password(addresses["redis_url"]) if addresses.get("redis_url") else ""
    with suppress(OSError):
        redis = redis or (home_dir() / "run" / "redis-program").read_text()
    return {
        "url": f"{addresses.get('gateway', '')}/mcp",
        "home": str(home_dir()),
        "config": str(last_config_path()),
        "redis": redis,
        "paused": paused,
        "keys": keys,
        "approvals": waiting,
        "workers": [{"name": name, "pid": process.pid} for name, process in running() if name != LAUNCHER],
        "crashes": recent_crashes(),
        "facts": {name: fact for _, offer in offers if not offer.presence for name, fact in offer.facts.items()},
        "machines": [
            offer.facts | {"name": machine_name(target), "online": seen.online, "since": seen.since}
            for target, offer in offers
            if (seen := offer.presence)
        ],
        "warnings": warnings + [*offer.warnings for _, offer in offers],
    }


def describe(overview: dict[str, Any]) -> str:
    keys = overview["keys"]
    rows = [
        ("address", overview["url"]),
        ("open to", f"keys: {', '.join(keys)}" if keys else "nobody yet: every agent needs a key"),
        *overview["facts"].items(),
        ("redis", overview["redis"]),
        ("home", overview["home"]),
        ("settings", overview["config"]),
    ]
    if overview["approvals"]:
        rows.append(("waiting", f"{overview['approvals']} for your approval; see `hawser approvals`"))
    lines = ["Hawser is paused; `hawser resume` goes on." if overview["paused"] else "Hawser is up.", *_aligned(rows)]
    for machine in overview["machines"][:MACHINES_SHOWN]:
        away = "" if machine["online"] else f" (away since {moment(machine['since'])})"
        facts = [(name, fact) for name, fact in machine.items() if name not in ("name", "online", "since")]
        lines += [f"Machine {machine['name']}{away}", *_aligned(facts)]
    if (more := len(overview["machines"]) - MACHINES_SHOWN) > 0:
        lines.append(f"… and {more} more machines; --json lists all.")
    for crashes in overview["crashes"]:
        often = "once, at" if crashes["count"] == 1 else f"{crashes['count']} times, last at"
        error = one_line(crashes["error"], 500)
        lines.append(f"Worker {crashes['worker']} crashed {often} {moment(crashes['last'])}: {error}")
    return "\n".join(lines + [f"Note: {one_line(warning, 500)}" for warning in overview["warnings"]])


def _aligned(rows: list[tuple[str, Any]]) -> list[str]:
    return [f"  {one_line(name, 30):<11} {one_line(str(value), 500)}" for name, value in rows]
