"""Changes the roots of the bridge that runs on this home."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from bus_schema.base import OWNER
from bus_schema.streams import LOCAL, machine_name
from services.lib.bus import Catalogue
from services.lib.bus.owner import owner_bus
from services.lib.config.addresses import saved_addresses
from services.lib.config.home import home_dir
from services.lib.config.last_run import given_settings, last_settings
from services.lib.config.root_changes import RootChange, save_change
from services.lib.config.roots import last_roots
from services.lib.tools import Failed, Invalid
from services.machine.fs.path_rules import plan_path_rules

WAIT_SEC = 10
POLL_SEC = 0.05


def add_root(typed: str) -> str:
    """Returns a sentence for the owner."""
    folder = _resolved(typed)
    if not folder.is_dir():
        raise Invalid(f"{folder} is not a folder. Make it, or name another.")
    if plan_path_rules(last_settings().files, OWNER, str(home_dir())).is_protected(str(folder)):
        raise Invalid(f"{folder} is protected, so no agent could reach it. Name another folder.")
    if folder in last_roots():
        return f"{folder} is already a root."
    _change(f"add {folder}", lambda roots: [*roots, folder])
    return f"Agents may now work in {folder}, until the bridge stops. To keep it, list it under files.roots."


def remove_root(typed: str) -> str:
    folder = _resolved(typed)

    def without(roots: list[Path]) -> list[Path]:
        if folder not in roots:
            raise Invalid(f"{folder} is not a root. The roots are: {', '.join(map(str, roots))}.")
        if roots == [folder]:
            raise Invalid(f"{folder} is the only root. Add another first, or stop the agents with `hawser pause`.")
        return [root for root in roots if root != folder]

    roots = _change(f"remove {folder}", without)
    said = f"{folder} is no longer a root, until the bridge stops. Relative paths start at {roots[0]}."
    outer = next((root for root in roots if folder.is_relative_to(root)), None)
    return f"{said} Agents still reach it, since it lies in {outer}." if outer else said


def _resolved(typed: str) -> Path:
    try:
        folder = Path(typed).expanduser().resolve()
        str(folder).encode()
    except RuntimeError, UnicodeError:
        raise Invalid(f"{typed!r} can't be a root. Give a folder's whole path, in UTF-8.") from None
    if not typed:
        raise Invalid("The folder's name is empty. Use `.` for the one that you are in.")
    return folder


def _change(what: str, edit: Callable[[list[Path]], list[Path]]) -> list[Path]:
    with FileLock(home_dir() / "run" / "config.lock"):
        roots = list(dict.fromkeys(edit(list(dict.fromkeys(last_roots())))))
        change = RootChange(saved_addresses()["cwd"], given_settings().files.roots, tuple(map(str, roots)))
        asyncio.run(_apply(what, change))
    return roots


async def _apply(what: str, change: RootChange) -> None:
    """Returns once the machine goes by the new roots."""
    async with owner_bus() as bus:
        await bus.record("settings", OWNER, outcome="changed", detail=f"roots {what}", args={"roots": change.roots})
        save_change(change)
        for _ in range(int(WAIT_SEC / POLL_SEC)):
            offers = (await Catalogue(bus).open()).offers
            own = [offer for target, offer in offers.items() if offer.presence and machine_name(target) == LOCAL]
            if any(offer.facts.get("roots") == ", ".join(change.roots) for offer in own):
                return
            await asyncio.sleep(POLL_SEC)
    raise Failed("The change is saved, but the bridge has not taken it up. See why with `hawser doctor`.")
