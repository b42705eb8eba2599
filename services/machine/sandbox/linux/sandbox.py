"""A lasting sandbox, whose covers follow the roots as they change."""
# ruff: noqa: E402

import asyncio
import logging
import os
import socket
import sys
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

assert sys.platform == "linux"

from services.lib.tools import Failed, NotStarted
from services.machine.fs.paths import is_within
from services.machine.sandbox.environment import search_path
from services.machine.sandbox.inside.runner import WRITING
from services.machine.sandbox.launch import Ending, Gate, Launch
from services.machine.sandbox.layout import Layout, outermost
from services.machine.sandbox.linux import bubblewrap
from services.machine.sandbox.linux.guarded_index import HIDDEN, Found, Names
from services.machine.sandbox.linux.masking_mounts import fixed_guards, put_covers
from services.machine.sandbox.linux.quarantine import SUFFIX, is_copy, is_unsafe, set_aside_if_planted
from services.machine.sandbox.linux.seccomp import gate_filter
from services.machine.sandbox.runner_client import Resident

log = logging.getLogger(__name__)

PATROL_SEC = 0.5
MAX_TRIES = 5

_watched: WeakValueDictionary[tuple[Any, ...], Names] = WeakValueDictionary()


def _names_in(tree: str, layout: Layout) -> Names:
    """Sandboxes that show the same tree share one watch."""
    path_rules = layout.wish.path_rules
    rules = (
        tree,
        os.stat(tree).st_ino,
        path_rules.protected,
        path_rules.read_only,
        path_rules.sensitive,
        path_rules.allow_sensitive,
    )
    if (names := _watched.get(rules)) is None:
        names = _watched[rules] = Names(tree, path_rules, layout.wish.private.parent, layout.wish.approved)
    return names


async def open_sandbox(layout: Layout) -> tuple[Sandbox, dict[str, str]]:
    resident, pid = await bubblewrap.start(layout)
    try:
        sandbox = Sandbox(layout, resident, pid)
        await sandbox.cover_fixed()
    except BaseException:
        resident.close()
        raise
    return sandbox, bubblewrap.variables(layout)


class Sandbox:
    def __init__(self, layout: Layout, resident: Resident, pid: int) -> None:
        self._layout, self._resident, self._pid = layout, resident, pid
        self._trees = [_names_in(tree, layout) for tree in outermost(layout.writable + layout.readable)]
        self._written = [names for names in self._trees if any(is_within(p, names.tree) for p in layout.writable)]
        self._covered: dict[str, dict[str, Found]] = {names.tree: {} for names in self._trees}
        self._running: list[Launch] = []
        self._patrol: asyncio.Task[None] | None = None
        self._outworn = False

    async def cover_fixed(self) -> None:
        if await asyncio.to_thread(put_covers, self._pid, self._layout, fixed_guards(self._layout)):
            raise NotStarted("a protected folder moved meanwhile")

    @property
    def is_usable(self) -> bool:
        try:
            same_trees = all(os.stat(names.tree).st_ino == names.inode for names in self._trees)
        except OSError:
            return False
        return same_trees and self._resident.is_usable and not (self._outworn and not self._running)

    def close(self) -> None:
        self._resident.close()

    async def run(self, launch: Launch, environment: dict[str, str]) -> Ending:
        await self._guard()
        self._running.append(launch)
        for names in self._written:
            names.writers[launch] = True
        if not self._patrol:
            self._patrol = asyncio.create_task(self._keep_guard())
        try:
            if launch.lasting and self._written and all(names.is_watched for names in self._written):
                return await self._run_behind_gate(launch, environment)
            return await self._resident.run(launch, environment)
        finally:
            try:
                await self._sweep_written()
            finally:
                self._running.remove(launch)
                for names in self._written:
                    names.leave(launch)

    async def _run_behind_gate(self, launch: Launch, environment: dict[str, str]) -> Ending:
        """Each file that it writes costs a little more, and what the owner makes meanwhile is known to be theirs."""
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        launch.gate = Gate(theirs.fileno(), gate_filter())
        following = asyncio.create_task(self._follow_gate(ours, launch))
        with ours, theirs:
            try:
                return await self._resident.run(launch, environment)
            finally:
                ours.shutdown(socket.SHUT_RD)  # A cancellation would leave a look at the names half done.
                await following

    async def _follow_gate(self, gate: socket.socket, launch: Launch) -> None:
        while said := await asyncio.get_running_loop().sock_recv(gate, 1):
            writing = True
            with suppress(Failed, OSError):
                await self._guard()
                writing = said == WRITING
            for names in self._written:
                names.writers[launch] = writing
            if said == WRITING:
                with suppress(OSError):
                    gate.send(WRITING)

    async def _sweep_written(self) -> None:
        for names in self._written:
            async with names.lock:
                with suppress(Failed):
                    await self._sweep(names)

    async def _keep_guard(self) -> None:
        while self._running:
            await asyncio.sleep(PATROL_SEC)
            with suppress(Failed):
                if self._running:
                    await self._guard()
        self._patrol = None

    async def _guard(self) -> None:
        for names in self._trees:
            async with names.lock:
                for _ in range(MAX_TRIES):
                    await self._sweep(names)
                    if await self._cover(names):
                        break
                else:
                    raise NotStarted(f"Guarded files in {names.tree} keep changing, so nothing ran. Try again.")

    async def _cover(self, names: Names) -> bool:
        covered, wanted = self._covered[names.tree], names.found
        if covered is wanted:
            return True
        if names.suspects:  # With a cover, a command's own repository could be neither finished nor removed.
            wanted = {path: each for path, each in wanted.items() if each.guard in HIDDEN or path not in names.suspects}
        new = {path: each for path, each in wanted.items() if covered.get(path) is not each}
        # A cover follows its file to a name that needs none, and only a new sandbox is rid of it.
        self._outworn |= bool(covered.keys() - wanted.keys())
        missed = await asyncio.to_thread(put_covers, self._pid, self._layout, new) if new else set()
        if missed:
            return False
        self._covered[names.tree] = wanted
        return True

    async def _sweep(self, names: Names) -> None:
        await names.refresh()
        if not (changed := names.changed_suspects()):
            return
        path, renamed = search_path(self._layout.wish.every_root), list[str]()

        def look() -> None:
            for suspect, by_owner in changed.items():
                if any(is_copy(suspect, original) for original in names.originals_of(suspect)):
                    continue
                if not by_owner:
                    renamed.extend(set_aside_if_planted(suspect, path))
                elif is_unsafe(suspect, path):
                    names.acquit(suspect)

        await asyncio.to_thread(look)
        if renamed:
            shown = ", ".join(map(self._layout.wish.path_rules.show, renamed[:5]))
            log.warning("Renamed to *%s, since a confined command may have made them: %s", SUFFIX, shown)
            for launch in self._running:
                launch.notes.append(
                    f"renamed to *{SUFFIX}, since the owner's tools would run it unasked: {shown}. "
                    "If you need it, use write_file or unconfined: true, which ask the owner"
                )
            await names.refresh()
