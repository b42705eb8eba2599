"""The sandbox on macOS."""
# ruff: noqa: E402

import asyncio
import os
import sys
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

assert sys.platform != "win32"

from services.lib.config.addresses import short_folder
from services.machine.sandbox.git.executor import WithGitSettings
from services.machine.sandbox.git.settings import given_settings
from services.machine.sandbox.launch import Executor, ExitStatus, Launch
from services.machine.sandbox.layout import Layout, make_private_folders, outermost
from services.machine.sandbox.name_scan import NameScan
from services.machine.sandbox.runner_client import RUNNER_ARGV, RunnerClient
from services.machine.sandbox.seatbelt_profile import profile


async def open_sandbox(layout: Layout) -> Executor:
    spec = layout.spec
    given = str(spec.private / "given")
    await asyncio.to_thread(make_private_folders, spec)
    environment = variables(layout, short_name(spec.private))

    async def start(rules: str) -> Executor:
        option = ["-f", os.path.abspath(os.path.expanduser(spec.profile))] if spec.profile else ["-p", rules]
        return await RunnerClient(["/usr/bin/sandbox-exec", *option, *RUNNER_ARGV], environment).ready()

    return WithGitSettings(await Sandbox(layout, start).ready(), layout, given_settings(layout, given))


def variables(layout: Layout, short: Path) -> dict[str, str]:
    """`short` is a short name of the private folder."""
    private = layout.spec.private
    # The home is elsewhere here, so toolchains must be told where they are.
    homes = {"RUSTUP_HOME": ".rustup", "PYENV_ROOT": ".pyenv", "NVM_DIR": ".nvm"}
    own = {name: str(Path.home() / folder) for name, folder in homes.items()}
    # Apple's git and clang run what this cache names, so commands must not share the owner's.
    own["xcrun_db"] = f"{short}/tmp/xcrun_db"
    return own | layout.variables(str(private / "home"), f"{short}/tmp", f"{short}/cache", str(private / "given"))


def short_name(private: Path) -> Path:
    """Returns a link to it. Its own path has a space, and leaves no room for a socket's within 104 bytes."""
    link = short_folder(private) / "k"
    with suppress(FileExistsError):
        link.symlink_to(private)
    return link


class Sandbox:
    """A profile can't change, so a new secret takes a new runner."""

    def __init__(self, layout: Layout, start: Callable[[str], Awaitable[Executor]]) -> None:
        self._layout = layout
        self._start = start
        self._scans = [NameScan(tree, self._is_secret) for tree in outermost(layout.writable + layout.readable)]
        self._secrets: set[str] = set()
        self._runners: list[Executor] = []  # The last takes new commands.
        self._running: Counter[Executor] = Counter()
        self._lock = asyncio.Lock()

    async def ready(self) -> Sandbox:
        async with self._lock:
            secrets = {path for scan in self._scans for path in await scan.found()}
            if not self._runners or secrets != self._secrets:
                self._runners.append(await self._start(profile(self._layout, sorted(secrets))))
                self._secrets = secrets
        return self

    def _is_secret(self, path: str, folder: bool) -> bool:
        path_rules = self._layout.spec.path_rules
        return path_rules.is_sensitive(path, folder) or (not folder and bool(path_rules.mask_at(path)))

    @property
    def is_usable(self) -> bool:
        return self._runners[-1].is_usable

    def close(self) -> None:
        for runner in self._runners:
            runner.close()

    async def run(self, launch: Launch) -> ExitStatus:
        await self.ready()
        runner = self._runners[-1]
        self._running[runner] += 1
        try:
            return await runner.run(launch)
        finally:
            self._running[runner] -= 1
            for idle in [each for each in self._runners[:-1] if not self._running[each]]:
                self._runners.remove(idle)
                del self._running[idle]
                idle.close()
