"""The sandboxes that are up: one for each key and kind of use, started on first use and closed when idle."""

import asyncio
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from services.lib.runtime.tasks import Tasks
from services.lib.tools import Failed, NotStarted
from services.machine.fs.path_rules import PathRules
from services.machine.fs.paths import overlap
from services.machine.sandbox import platforms as platforms
from services.machine.sandbox.launch import Executor, ExitStatus, Launch
from services.machine.sandbox.layout import SandboxSpec, plan_layout
from services.machine.sandbox.private_folders import PARTS, SizeMeter, move_to_trash, remove

IDLE_SEC = 300
MAX_IDLE = 16
METER_SEC = 1
SAW_SECRET = 99


@dataclass(eq=False)
class _Entry:
    executor: Executor
    spec: SandboxSpec | None  # Unconfined commands have none.
    running: list[Launch] = field(default_factory=list)
    used: float = field(default_factory=time.monotonic)


class SandboxPool:
    def __init__(self, tasks: Tasks, private_max_mb: Callable[[], int]) -> None:
        self._tasks = tasks
        self._private_max_mb = private_max_mb
        self._meters: dict[Path, SizeMeter] = {}
        self._metering: asyncio.Task[None] | None = None
        self._pending_notes: dict[Path, str] = {}
        self._current: dict[object, _Entry] = {}
        self._retired: list[_Entry] = []  # They last until their commands have ended.
        self._opening: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(self, spec: SandboxSpec | None, launch: Launch) -> ExitStatus:
        entry = await self._find(spec)
        entry.running.append(launch)
        entry.used = time.monotonic()
        if spec and not self._metering:
            self._metering = self._tasks.supervise(self._enforce_size_limit())
        try:
            return await entry.executor.run(launch)
        finally:
            entry.running.remove(launch)
            if spec and spec.private in self._pending_notes:
                launch.notes.append(self._pending_notes.pop(spec.private))
            entry.used = time.monotonic()
            if self._retired:
                self.close_idle()

    def in_use(self) -> set[Path]:
        return {each.spec.private for each in self._all if each.spec}

    def close_idle(self) -> None:
        idle = sorted((pair for pair in self._current.items() if not pair[1].running), key=lambda pair: -pair[1].used)
        for rank, (slot, entry) in enumerate(idle):
            if rank >= MAX_IDLE or time.monotonic() - entry.used > IDLE_SEC:
                self._retired.append(self._current.pop(slot))
        for entry in [each for each in self._retired if not each.running]:
            self._retired.remove(entry)
            entry.executor.close()

    def stop_reaching(self, folder: str) -> None:
        """Ends the commands that could still reach a folder that is no longer a root."""
        for entry in self._all:
            if entry.spec and any(overlap(root, folder) for root in entry.spec.path_rules.roots):
                for launch in entry.running:
                    launch.notes.append(f"it was ended, since the owner took {folder} out of the roots. Start it again")
                    launch.stop.set()

    def close(self) -> None:
        for entry in self._all:
            entry.executor.close()

    @property
    def _all(self) -> list[_Entry]:
        return [*self._current.values(), *self._retired]

    async def _enforce_size_limit(self) -> None:
        since = 0.0
        while any(each.running or each.used > since for each in self._all):
            await asyncio.sleep(METER_SEC)
            busy = {each.spec.private for each in self._all if each.spec and (each.running or each.used > since)}
            since = time.monotonic()
            megabytes = self._private_max_mb()
            self._meters = {folder: self._meters.get(folder) or SizeMeter(folder) for folder in self.in_use()}
            for folder in busy:
                with suppress(OSError):
                    if parts := await asyncio.to_thread(self._meters[folder].excess, megabytes << 20):
                        await self._empty(folder, parts, megabytes)
        self._metering = None

    async def _empty(self, folder: Path, parts: list[str], megabytes: int) -> None:
        async with self._opening[folder, False], self._opening[folder, True]:
            self._pending_notes[folder] = note = (
                f"this key's home, /tmp and cache grew past {megabytes} MB, so its commands were ended and its "
                f"{' and '.join(PARTS[part] for part in parts)} emptied. Keep large files in the roots, or ask the "
                "owner to raise shell.private_max_mb"
            )
            for entry in (each for each in self._all if each.spec and each.spec.private == folder):
                for launch in entry.running:
                    launch.notes.append(note)
                    launch.stop.set()
                entry.executor.close()
            trash = move_to_trash(folder, parts)
        await asyncio.to_thread(remove, trash)

    async def _find(self, spec: SandboxSpec | None) -> _Entry:
        slot = spec and (spec.private, spec.network)
        async with self._opening[slot]:
            entry = self._current.get(slot)
            if entry and entry.spec == spec and entry.executor.is_usable:
                return entry
            if entry:
                self._retired.append(self._current.pop(slot))
            self.close_idle()
            try:
                executor = await (_open_sandbox(spec) if spec else platforms.open_unconfined())
            except (OSError, NotStarted) as error:
                raise NotStarted(f"Nothing ran, since the sandbox did not start: {error}. Tell the owner.") from None
            self._current[slot] = _Entry(executor, spec)
            return self._current[slot]


async def _open_sandbox(spec: SandboxSpec) -> Executor:
    return await platforms.open_sandbox(await asyncio.to_thread(plan_layout, spec))


async def probe(profile: str) -> str:
    """Says why no sandbox works here, or returns "". One counts only if it really hides a secret."""
    test = ":" if profile else f": < . && if (read -r line < .env && test $line = A=secret); then exit {SAW_SECRET}; fi"
    with tempfile.TemporaryDirectory(prefix="hawser-probe-", ignore_cleanup_errors=True) as scratch:
        root = Path(scratch).resolve() / "root"
        path_rules = PathRules((str(root),), True, True)
        spec = SandboxSpec(path_rules, False, root.with_name("own"), env=(f"PATH={os.defpath}",), profile=profile)
        launch = Launch(["/bin/sh", "-c", test], "/" if profile else str(root), lambda stream, chunk: None)
        try:
            root.mkdir()
            (root / ".env").write_text("A=secret\n")
            with closing(await _open_sandbox(spec)) as sandbox:
                code = (await sandbox.run(launch)).code
        except (OSError, Failed) as error:
            return str(error)
    return {0: "", SAW_SECRET: "it does not hide secrets"}.get(code, f"a test command in it ended with {code}")
