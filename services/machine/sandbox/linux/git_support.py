"""Git in one sandbox: the owner's settings, a copy of each config, the signer, and whose history is whose."""
# ruff: noqa: E402

import asyncio
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

assert sys.platform == "linux"

from services.machine.fs.git_config import pointed_to
from services.machine.fs.git_layout import repository_of
from services.machine.sandbox.git.config_copies import ConfigCopy
from services.machine.sandbox.git.settings import given_settings
from services.machine.sandbox.launch import Launch
from services.machine.sandbox.layout import Layout
from services.machine.sandbox.linux import git_signer
from services.machine.sandbox.linux.bubblewrap import GIVEN
from services.machine.sandbox.linux.git_history import OwnersHistory
from services.machine.sandbox.linux.guarded_index import GuardedIndex, GuardedPath


class SandboxGit:
    def __init__(self, layout: Layout, indexes: list[GuardedIndex]) -> None:
        self._layout = layout
        self._indexes = indexes
        self.settings = given_settings(layout, GIVEN, git_signer.PROGRAM, has_copies=True)
        self.copies: dict[str, ConfigCopy] = {}
        self._signer = git_signer.Signer(layout, self.settings, self._is_owners)
        self._histories: dict[str, OwnersHistory] = {}  # of each repository that commands can write
        self._followed: list[dict[str, GuardedPath]] = []
        self._writing: set[Launch] = set()
        self._refreshing = asyncio.Lock()

    def close(self) -> None:
        self._signer.close()

    async def refresh(self) -> None:
        """Follows the owner's changes to their settings."""
        async with self._refreshing:
            if self.settings.is_stale or any(copy.is_stale for copy in self.copies.values()):
                await asyncio.to_thread(self._rewrite)
            if "commit" in self.settings.signs and self._layout.writable:
                await self._signer.start()

    async def before_writes(self, launch: Launch) -> None:
        """What has changed among the refs while no command wrote is the owner's."""
        self._follow_repositories()
        for git_dir, history in list(self._histories.items()):
            if history.is_stale and self._is_owners(git_dir):
                await asyncio.to_thread(self._read_refs, git_dir, history)
        self._writing.add(launch)
        self.note_writers()

    def note_writers(self) -> None:
        """Call it now and then while commands run, since they may make repositories."""
        if self._writing:
            self._follow_repositories()
        for launch in self._writing:
            for history in self._histories.values():
                history.enter(launch)

    def after_writes(self, launch: Launch, has_ended: bool = False) -> None:
        self.note_writers()
        self._writing.discard(launch)
        OwnersHistory.leave_all(launch, has_ended)
        if has_ended:
            self._add_notes(launch)

    def _add_notes(self, launch: Launch) -> None:
        launch.notes += self.settings.notes(launch.text, self._layout.shows)
        if self._signer.refusal:
            launch.notes.append(f"a signature was refused: {self._signer.refusal}")
            self._signer.refusal = ""

    def covers(self, guards: dict[str, GuardedPath]) -> dict[str, str]:
        """Makes a copy of each config among them, and returns where commands find it."""
        covers = {}
        for path in filter(self._layout.shows, self._named(guards, "config", "config.worktree")):
            copy = self.copies.get(path) or ConfigCopy(path, self.settings)
            copy.renew()
            self.copies = self.copies | {path: copy}
            covers[path] = copy.given
        return covers

    def unseen_worktrees(self, guards: dict[str, GuardedPath]) -> dict[str, GuardedPath]:
        """A worktree that the layout does not know looks deleted, so its record is kept from being pruned."""
        found = {}
        for path in self._named(guards, "gitdir"):
            with suppress(OSError, ValueError):
                pointer = os.path.realpath(pointed_to(Path(path)))
                if os.path.exists(pointer) and not self._layout.shows(pointer) and pointer not in self._layout.links:
                    found[os.path.dirname(path)] = GuardedPath("read-only", os.lstat(os.path.dirname(path)), 0)
        return found

    def is_committed(self, path: str, content: bytes, mode: int) -> bool:
        """Says whether the owner's own history has that file at that place in a work tree."""
        repository = repository_of(os.path.dirname(path))
        if not repository:
            return False
        history = OwnersHistory.of(repository.git_dir, self._layout.spec.private.parent)
        below = os.path.relpath(path, repository.top)
        return history.holds(below, content, bool(mode & stat.S_IXUSR), self.settings.git)

    def _read_refs(self, git_dir: str, history: OwnersHistory) -> None:
        """The owner's `git fetch --all` also brings the branches and tags of a remote that a command added."""
        copy = self.copies.get(f"{git_dir}/config")
        owners, added = copy.remotes() if copy else ((), ())
        fetched = [f"remotes/{name}" for name in owners] if added else ["remotes", "tags"]
        history.read_refs(self._layout.spec.ref_writes, ["heads", *fetched])

    def _rewrite(self) -> None:
        if rewrites_all := self.settings.is_stale:
            self.settings.write()
        for copy in self.copies.values():
            if rewrites_all or copy.is_stale:
                copy.renew()

    def _is_owners(self, git_dir: str) -> bool:
        config = f"{git_dir}/config"
        return any(config in index.found and config not in index.suspects for index in self._indexes)

    def _follow_repositories(self) -> None:
        found = [index.found for index in self._indexes]
        if list(map(id, found)) == list(map(id, self._followed)):
            return
        self._followed = found
        histories = {}
        for config in filter(self._layout.lets_write, [*self._named(each, "config") for each in found]):
            with suppress(OSError):
                git_dir = os.path.dirname(config)
                histories[git_dir] = OwnersHistory.of(git_dir, self._layout.spec.private.parent)
        self._histories = histories

    def _named(self, guards: dict[str, GuardedPath], *names: str) -> Iterator[str]:
        for path, found in guards.items():
            is_file = os.path.basename(path) in names and stat.S_ISREG(found.stat.st_mode)
            if is_file and found.guard == "read-only" and self._layout.spec.path_rules.is_git_control(path):
                yield path
