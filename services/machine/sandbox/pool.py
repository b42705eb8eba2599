"""The sandboxes that are up: one for each key and kind of use, started on first use and closed when idle."""

import asyncio
import os
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from services.lib.tools import Failed, NotStarted
from services.machine.fs.path_rules import PathRules
from services.machine.sandbox import platforms as system
from services.machine.sandbox.environment import owners_environment
from services.machine.sandbox.launch import Ending, Launch, Place
from services.machine.sandbox.layout import Wish, plan_layout
from services.machine.sandbox.private_folders import PARTS, Gauge, remove, set_aside

IDLE_SEC = 300
MAX_IDLE = 16
GAUGE_SEC = 1
SAW_SECRET = 99


@dataclass(eq=False)
class Open:
    wish: Wish | None  # None for the bare machine
    place: Place
    environment: dict[str, str]
    running: list[Launch] = field(default_factory=list)
    used: float = field(default_factory=time.monotonic)


class Places:
    def __init__(self, private_max_mb: Callable[[], int]) -> None:
        self._private_max_mb = private_max_mb
        self._gauges: dict[Path, Gauge] = {}
        self._gauging: asyncio.Task[None] | None = None
        self._untold: dict[Path, str] = {}
        self._current: dict[object, Open] = {}
        self._retired: list[Open] = []  # They last until their commands have ended.
        self._opening: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(self, wish: Wish | None, launch: Launch) -> Ending:
        opened = await self._find(wish)
        opened.running.append(launch)
        opened.used = time.monotonic()
        if wish and not self._gauging:
            self._gauging = asyncio.create_task(self._keep_within_size())
        try:
            return await opened.place.run(launch, opened.environment)
        finally:
            opened.running.remove(launch)
            if wish and wish.private in self._untold:
                launch.notes.append(self._untold.pop(wish.private))
            opened.used = time.monotonic()
            if self._retired:
                self.close_idle()

    def in_use(self) -> set[Path]:
        return {each.wish.private for each in self._all if each.wish}

    def close_idle(self) -> None:
        idle = sorted((pair for pair in self._current.items() if not pair[1].running), key=lambda pair: -pair[1].used)
        for rank, (slot, opened) in enumerate(idle):
            if rank >= MAX_IDLE or time.monotonic() - opened.used > IDLE_SEC:
                self._retired.append(self._current.pop(slot))
        for opened in [each for each in self._retired if not each.running]:
            self._retired.remove(opened)
            opened.place.close()

    def close(self) -> None:
        if self._gauging:
            self._gauging.cancel()
        for opened in self._all:
            opened.place.close()

    @property
    def _all(self) -> list[Open]:
        return [*self._current.values(), *self._retired]

    async def _keep_within_size(self) -> None:
        since = 0.0
        while any(each.running or each.used > since for each in self._all):
            await asyncio.sleep(GAUGE_SEC)
            busy = {each.wish.private for each in self._all if each.wish and (each.running or each.used > since)}
            since, megabytes = time.monotonic(), self._private_max_mb()
            self._gauges = {folder: self._gauges.get(folder) or Gauge(folder) for folder in self.in_use()}
            for folder in busy:
                with suppress(OSError):
                    if parts := await asyncio.to_thread(self._gauges[folder].excess, megabytes << 20):
                        await self._empty(folder, parts, megabytes)
        self._gauging = None

    async def _empty(self, folder: Path, parts: list[str], megabytes: int) -> None:
        async with self._opening[folder, False], self._opening[folder, True]:
            self._untold[folder] = note = (
                f"this key's home, /tmp and cache grew past {megabytes} MB, so its commands were ended and its "
                f"{' and '.join(PARTS[part] for part in parts)} emptied. Keep large files in the roots, or ask the "
                "owner to raise shell.private_max_mb"
            )
            for opened in (each for each in self._all if each.wish and each.wish.private == folder):
                for launch in opened.running:
                    launch.notes.append(note)
                    launch.stop.set()
                opened.place.close()
            aside = set_aside(folder, parts)
        await asyncio.to_thread(remove, aside)

    async def _find(self, wish: Wish | None) -> Open:
        slot = wish and (wish.private, wish.network)
        async with self._opening[slot]:
            opened = self._current.get(slot)
            if opened and opened.wish == wish and opened.place.is_usable:
                return opened
            if opened:
                self._retired.append(self._current.pop(slot))
            self.close_idle()
            try:
                opened = self._current[slot] = await _open(wish)
            except (OSError, NotStarted) as error:
                raise NotStarted(f"Nothing ran, since the sandbox did not start: {error}. Tell the owner.") from None
            return opened


async def _open(wish: Wish | None) -> Open:
    if wish is None:
        return Open(None, await system.open_bare(), owners_environment())
    return Open(wish, *await system.open_sandbox(await asyncio.to_thread(plan_layout, wish)))


async def probe(profile: str) -> str:
    """Why no sandbox works here, or "". One counts only if it really hides a secret."""
    scratch = Path(tempfile.mkdtemp(prefix="hawser-probe-")).resolve()
    try:
        (root := scratch / "root").mkdir()
        (root / ".env").write_text("secret")
        wish = Wish(
            PathRules((str(root),), True, True), False, scratch / "own", env=(f"PATH={os.defpath}",), profile=profile
        )
        opened = await _open(wish)
        try:
            test = ":" if profile else f": < . && if (: < .env); then exit {SAW_SECRET}; fi"
            launch = Launch(["/bin/sh", "-c", test], "/" if profile else str(root), lambda stream, chunk: None)
            code = (await opened.place.run(launch, opened.environment)).code
            return {0: "", SAW_SECRET: "it does not hide secrets"}.get(code, f"a test command in it ended with {code}")
        finally:
            opened.place.close()
    except (OSError, Failed) as error:
        return str(error)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
