"""A sandbox that stays up, whose masking mounts follow the roots as they change."""
# ruff: noqa: E402

import asyncio
import logging
import os
import socket
import sys
from collections.abc import Awaitable
from contextlib import suppress
from weakref import WeakValueDictionary

assert sys.platform == "linux"

from services.lib.tools import Failed, NotStarted
from services.machine.fs.paths import is_within
from services.machine.sandbox.environment import search_path
from services.machine.sandbox.inside.runner import WRITING
from services.machine.sandbox.launch import ExitStatus, Launch, WriteGate
from services.machine.sandbox.layout import Layout, outermost
from services.machine.sandbox.linux import bubblewrap
from services.machine.sandbox.linux.guarded_index import HIDDEN, GuardedIndex, GuardedPath
from services.machine.sandbox.linux.masking_mounts import fixed_guards, mount_guards
from services.machine.sandbox.linux.quarantine import SUFFIX, is_copy, is_unsafe, quarantine_if_unsafe
from services.machine.sandbox.linux.seccomp import gate_filter
from services.machine.sandbox.runner_client import RunnerClient

log = logging.getLogger(__name__)

RECHECK_SEC = 0.5
MAX_TRIES = 5

_indexes: WeakValueDictionary[object, GuardedIndex] = WeakValueDictionary()


def _index_of(tree: str, layout: Layout) -> GuardedIndex:
    """Sandboxes that show the same tree share one watch."""
    rules = layout.spec.path_rules
    key = tree, os.stat(tree).st_ino, rules.protected, rules.read_only, rules.sensitive, rules.allow_sensitive
    index = _indexes.get(key)
    if not index:
        index = _indexes[key] = GuardedIndex(tree, rules, layout.spec.private.parent, layout.spec.approved)
    return index


async def open_sandbox(layout: Layout) -> Sandbox:
    runner, pid = await bubblewrap.start(layout)
    try:
        sandbox = Sandbox(layout, runner, pid)
        if await asyncio.to_thread(mount_guards, pid, layout, fixed_guards(layout)):
            raise NotStarted("a protected folder moved meanwhile")
    except BaseException:
        runner.close()
        raise
    return sandbox


class Sandbox:
    def __init__(self, layout: Layout, runner: RunnerClient, pid: int) -> None:
        self._layout = layout
        self._runner = runner
        self._pid = pid
        self._indexes = [_index_of(tree, layout) for tree in outermost(layout.writable + layout.readable)]
        self._written = [index for index in self._indexes if any(is_within(p, index.tree) for p in layout.writable)]
        self._mounted: dict[str, dict[str, GuardedPath]] = {index.tree: {} for index in self._indexes}
        self._running: list[Launch] = []
        self._rechecking: asyncio.Task[None] | None = None
        self._stale = False

    @property
    def is_usable(self) -> bool:
        try:
            same_trees = all(os.stat(index.tree).st_ino == index.inode for index in self._indexes)
        except OSError:
            return False
        return same_trees and self._runner.is_usable and not (self._stale and not self._running)

    def close(self) -> None:
        self._runner.close()

    async def run(self, launch: Launch) -> ExitStatus:
        await self._update_guards()
        self._running.append(launch)
        for index in self._written:
            index.writers[launch] = True
        if not self._rechecking:
            self._rechecking = asyncio.create_task(self._close_on_failure(self._recheck_while_running()))
        if self._written:
            launch.gate = WriteGate(gate_filter(), list(self._layout.writable))
        try:
            if launch.long_running and self._written and all(index.is_watched for index in self._written):
                return await self._run_behind_gate(launch)
            return await self._runner.run(launch)
        finally:
            try:
                for index in self._written:
                    async with index.lock:
                        with suppress(Failed):
                            await self._quarantine(index)
            finally:
                self._running.remove(launch)
                for index in self._written:
                    index.leave(launch)

    async def _run_behind_gate(self, launch: Launch) -> ExitStatus:
        """Each file that it writes costs a little more, and what the owner makes meanwhile is known to be theirs."""
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        launch.gate = WriteGate(gate_filter(), list(self._layout.writable), theirs.fileno())
        following = asyncio.create_task(self._close_on_failure(self._follow_gate(ours, launch)))
        with ours, theirs:
            try:
                return await self._runner.run(launch)
            finally:
                ours.shutdown(socket.SHUT_RD)  # A cancellation would leave an update of the index half done.
                await following

    async def _follow_gate(self, gate: socket.socket, launch: Launch) -> None:
        while reply := await asyncio.get_running_loop().sock_recv(gate, 1):
            writing = True
            with suppress(Failed, OSError):
                await self._update_guards()
                writing = reply == WRITING
            for index in self._written:
                index.writers[launch] = writing
            if reply == WRITING:
                with suppress(OSError):
                    gate.send(WRITING)

    async def _recheck_while_running(self) -> None:
        while self._running:
            await asyncio.sleep(RECHECK_SEC)
            with suppress(Failed, OSError):
                if self._running:
                    await self._update_guards()
        self._rechecking = None

    async def _close_on_failure(self, guarding: Awaitable[None]) -> None:
        try:
            await guarding
        except Exception:
            log.exception("A sandbox was closed, since its guards failed")
            self.close()

    async def _update_guards(self) -> None:
        for index in self._indexes:
            async with index.lock:
                for _ in range(MAX_TRIES):
                    await self._quarantine(index)
                    if await self._mount_new(index):
                        break
                else:
                    raise NotStarted(f"Guarded files in {index.tree} keep changing, so nothing ran. Try again.")

    async def _mount_new(self, index: GuardedIndex) -> bool:
        mounted = self._mounted[index.tree]
        wanted = index.found
        if mounted is wanted:
            return True
        if index.suspects:  # With a mount, a command's own repository could be neither finished nor removed.
            wanted = {path: each for path, each in wanted.items() if each.guard in HIDDEN or path not in index.suspects}
        new = {path: each for path, each in wanted.items() if mounted.get(path) is not each}
        # A mount follows its file to a name that needs none, and only a new sandbox is rid of it.
        self._stale |= bool(mounted.keys() - wanted.keys())
        missed = await asyncio.to_thread(mount_guards, self._pid, self._layout, new) if new else set()
        if missed:
            return False
        self._mounted[index.tree] = wanted
        return True

    async def _quarantine(self, index: GuardedIndex) -> None:
        await index.refresh()
        changed = index.changed_suspects()
        if not changed:
            return
        path = search_path(self._layout.spec.every_root)
        if renamed := await asyncio.to_thread(_judge_suspects, index, changed, path):
            shown = ", ".join(map(self._layout.spec.path_rules.show, renamed[:5]))
            log.warning("Renamed to *%s, since a confined command may have made them: %s", SUFFIX, shown)
            for launch in self._running:
                launch.notes.append(
                    f"renamed to *{SUFFIX}, since the owner's tools would run it unasked: {shown}. "
                    "If you need it, use write_file or unconfined: true, which ask the owner"
                )
            await index.refresh()


def _judge_suspects(index: GuardedIndex, changed: dict[str, bool], path: str) -> list[str]:
    """Quarantines what a command made, trusts what the owner made, and returns the paths that were renamed."""
    renamed = []
    for suspect, by_owner in changed.items():
        if any(is_copy(suspect, original) for original in index.originals_of(suspect)):
            continue
        if not by_owner:
            renamed += quarantine_if_unsafe(suspect, path)
        elif is_unsafe(suspect, path):
            index.trust(suspect)
    return renamed
