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
from services.machine.fs import guarded
from services.machine.fs.paths import ancestors, is_within
from services.machine.sandbox.inside.gate import ANSWER, GO_ON, QUIET, WRITING
from services.machine.sandbox.launch import ExitStatus, Launch, WriteGate
from services.machine.sandbox.layout import Layout, outermost
from services.machine.sandbox.linux import bubblewrap
from services.machine.sandbox.linux.git_requests import (
    FOR_GIT,
    GitRequest,
    committed_files,
    holds_committed,
    put_back,
    serve,
)
from services.machine.sandbox.linux.git_support import SandboxGit
from services.machine.sandbox.linux.guarded_index import HIDDEN, GuardedIndex, GuardedPath
from services.machine.sandbox.linux.masked_copies import MaskedCopies
from services.machine.sandbox.linux.masking_mounts import fixed_guards, mount_guards
from services.machine.sandbox.linux.quarantine import SUFFIX, is_copy, is_unsafe, quarantine_if_unsafe
from services.machine.sandbox.linux.seccomp import gate_filter
from services.machine.sandbox.runner_client import RunnerClient

log = logging.getLogger(__name__)

RECHECK_SEC = 0.5
MAX_TRIES = 5
MAX_MESSAGE_BYTES = 1 << 16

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
        self._unmounted: dict[str, frozenset[str]] = {}  # each tree's suspects at the last update
        self._git = SandboxGit(layout, self._indexes)
        self._copies = MaskedCopies(layout, runner, pid, self._git.settings)
        self._running: list[Launch] = []
        self._rechecking: asyncio.Task[None] | None = None
        self._stale = False
        self._has_run = False

    @property
    def is_usable(self) -> bool:
        try:
            same_trees = all(os.stat(index.tree).st_ino == index.inode for index in self._indexes)
        except OSError:
            return False
        is_stale = self._stale or self._copies.is_stale
        return same_trees and self._runner.is_usable and not (is_stale and not self._running)

    def close(self) -> None:
        self._runner.close()
        self._git.close()
        self._copies.close()

    async def run(self, launch: Launch) -> ExitStatus:
        await self._update_guards()
        await self._git.before_writes(launch)
        self._running.append(launch)
        self._has_run = True
        self._copies.begin(launch)
        is_behind = self._set_writing(launch, True)
        if not self._rechecking:
            self._rechecking = asyncio.create_task(self._close_on_failure(self._recheck_while_running()))
        try:
            if is_behind:
                await self._update_guards()
            return await (self._run_behind_gate(launch) if self._written else self._runner.run(launch))
        finally:
            try:
                for index in self._written:
                    async with index.lock:
                        with suppress(Failed):
                            await self._quarantine(index)
            finally:
                self._running.remove(launch)
                self._git.after_writes(launch, has_ended=True)
                self._copies.end(launch)
                for index in self._written:
                    index.leave(launch)

    async def _run_behind_gate(self, launch: Launch) -> ExitStatus:
        """While it writes nothing, what appears is known to be the owner's."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        ours.setblocking(False)
        launch.gate = WriteGate(gate_filter(), list(self._layout.writable), FOR_GIT, theirs.fileno())
        loop = asyncio.get_running_loop()
        following: list[asyncio.Task[None]] = []

        def follow() -> None:  # Most commands end before the gate has anything to say.
            loop.remove_reader(ours)
            following.append(loop.create_task(self._close_on_failure(self._follow_gate(ours, launch))))

        with ours, theirs:
            loop.add_reader(ours, follow)
            try:
                return await self._runner.run(launch)
            finally:
                ours.shutdown(socket.SHUT_RD)  # A cancellation would leave an update of the index half done.
                if following:
                    await following[0]
                else:
                    loop.remove_reader(ours)

    async def _follow_gate(self, gate: socket.socket, launch: Launch) -> None:
        while True:
            message, drafts = await _receive(gate)
            if not message:
                return
            if message in (QUIET, WRITING):
                await self._note_writing(launch, message == WRITING)
                answer = WRITING
            else:
                answer = ANSWER.pack(await self._serve_git(GitRequest.parse(message, drafts), launch))
            if message != QUIET:
                with suppress(OSError):
                    gate.send(answer)

    async def _note_writing(self, launch: Launch, writing: bool) -> None:
        if all(index.is_watched for index in self._written):  # Otherwise each pause would cost a scan.
            try:
                await self._update_guards()
            except Failed, OSError:
                writing = True
        else:
            writing = True
        if writing:
            await self._git.before_writes(launch)
        else:
            self._git.after_writes(launch)
        if self._set_writing(launch, writing):
            with suppress(Failed, OSError):
                await self._update_guards()

    def _set_writing(self, launch: Launch, writing: bool) -> bool:
        """Returns whether another sandbox may have come to trust a name that has no mount in this one yet."""
        for index in self._written:
            index.writers[launch] = writing
        unmounted = ((index, self._unmounted.get(index.tree)) for index in self._written)
        return any(names and (index.lock.locked() or names != index.suspects) for index, names in unmounted)

    async def _serve_git(self, request: GitRequest, launch: Launch) -> int:
        for index in (each for each in self._written if is_within(request.path, each.tree)):
            async with index.lock:
                error, note = await asyncio.to_thread(serve, request, self._git, index, self._layout)
            launch.notes += filter(None, [note])
            return error
        return GO_ON

    async def _recheck_while_running(self) -> None:
        while self._running:
            await asyncio.sleep(RECHECK_SEC)
            with suppress(Failed, OSError):
                if self._running:
                    await self._update_guards()
            self._git.note_writers()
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
                    if await self._mount_new(index) and await self._copies.update(index.tree, index.masked.found):
                        break
                else:
                    raise NotStarted(f"Guarded files in {index.tree} keep changing, so nothing ran. Try again.")
        await self._git.refresh()

    async def _mount_new(self, index: GuardedIndex) -> bool:
        mounted = self._mounted[index.tree]
        wanted = index.found
        self._unmounted[index.tree] = index.suspects
        if mounted is wanted:
            return True
        if index.suspects:  # With a mount, a command's own repository could be neither finished nor removed.
            wanted = {path: each for path, each in wanted.items() if each.guard in HIDDEN or path not in index.suspects}
        new = {path: each for path, each in wanted.items() if mounted.get(path) is not each}
        # A mount follows its file to a name that needs none, and only a new sandbox is rid of it.
        self._stale |= bool(mounted.keys() - wanted.keys())
        missed = await asyncio.to_thread(self._mount, new) if new else set()
        if missed:
            return False
        self._mounted[index.tree] = wanted
        return True

    def _mount(self, guards: dict[str, GuardedPath]) -> set[str]:
        covers = self._git.covers(guards)
        unseen = self._git.unseen_worktrees(guards)
        self._stale |= bool(unseen) and self._has_run  # The next layout may know them.
        return mount_guards(self._pid, self._layout, guards | unseen, covers)

    async def _quarantine(self, index: GuardedIndex) -> None:
        await index.refresh()
        changed = index.changed_suspects()
        if not changed:
            return
        if renamed := await asyncio.to_thread(_judge_suspects, index, changed, self._git, self._layout):
            shown = ", ".join(map(self._layout.spec.path_rules.show, renamed[:5]))
            log.warning("Renamed to *%s, since a confined command may have made them: %s", SUFFIX, shown)
            for launch in self._running:
                launch.notes.append(
                    f"renamed to *{SUFFIX}, since the owner's tools would run it unasked: {shown}. "
                    "If you need it, use write_file or unconfined: true, which ask the owner"
                )
            await index.refresh()


async def _receive(gate: socket.socket) -> tuple[bytes, list[int]]:
    loop = asyncio.get_running_loop()
    while True:
        with suppress(BlockingIOError):
            return socket.recv_fds(gate, MAX_MESSAGE_BYTES, 1, socket.MSG_CMSG_CLOEXEC)[:2]
        readable = asyncio.Event()
        loop.add_reader(gate, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(gate)


def _judge_suspects(index: GuardedIndex, changed: dict[str, bool], git: SandboxGit, layout: Layout) -> list[str]:
    """Quarantines what a command made, trusts what the owner made, and returns the paths that were renamed."""
    renamed = []
    how = git.settings.git, layout.spec.path_rules.git_dirs
    for suspect, by_owner in changed.items():
        if guarded.asks_to_write(os.path.basename(suspect)) and holds_committed(suspect, git, finished=False):
            # A mount would keep a command from removing its own worktree.
            is_owners = not any(f"{folder}/.git" in index.suspects for folder in ancestors(suspect))
            if is_owners and not index.is_written and holds_committed(suspect, git):
                index.trust(suspect)
            continue
        if any(is_copy(suspect, original) for original in index.originals_of(suspect)):
            continue
        if not by_owner:
            committed = committed_files(suspect, git) if guarded.asks_to_write(os.path.basename(suspect)) else []
            if quarantined := quarantine_if_unsafe(suspect, *how):
                put_back(committed)
            renamed += quarantined
        elif is_unsafe(suspect, *how):
            index.trust(suspect)
    return renamed
