"""The secrets in one tree that get a masked copy. `GuardedIndex` tells it where to look."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from services.machine.fs.path_rules import PathRules
from services.machine.fs.paths import is_within
from services.machine.fs.secrets.repository import Repository, stamp_at
from services.machine.fs.secrets.rules import Mask
from services.machine.fs.secrets.survey import judge, suspects_among
from services.machine.fs.write_log import WriteLog

CLAIM_SEC = 2
"""A command that sets out to write a file has this long to begin. A later change is the owner's."""
OPEN_SEC = 10
"""It has this much longer while the file is open and empty, as when a key is being generated."""
CLOCK_TICK_NS = 20_000_000


@dataclass(eq=False)
class MaskedFile:
    stat: os.stat_result
    mask: Mask
    is_released: bool = False  # It has stopped being a secret, as when the owner commits it.


class MaskedFiles:
    def __init__(self, path_rules: PathRules, watch_writes: Callable[[str], None]) -> None:
        self._path_rules = path_rules
        self._rules = path_rules.secrets
        self._watch_writes = watch_writes
        self.found: dict[str, MaskedFile] = {}
        """It is replaced whenever it changes, and never altered."""
        self._due: set[str] = set()
        self._due_folders: set[str] = set()
        self._folders: set[str] = set()  # those in which content counts
        self._judged: dict[str, int] = {}  # each file's stamp at the time
        self._repositories: dict[str, tuple[Repository, int]] = {}  # by top, with the stamp of its `refs`
        self._searched: dict[str, tuple[int, int]] = {}  # how each stood when withheld blobs were last looked for
        self._new_repositories: set[str] = set()
        self._claims: dict[str, float] = {}  # when a command set out to write each path
        self._closed: set[str] = set()  # closed after writing, since the last update
        self._cursors: dict[WriteLog, int] = {}

    def wants_writes_in(self, folder: str) -> bool:
        return self._rules.checks_content_in(folder) or folder.endswith("/.git/info")

    def look_in(self, folder: str, entries: list[os.DirEntry[str]]) -> None:
        if self._rules.allow_all:
            return
        if self._rules.checks_content_in(folder):
            self._folders.add(folder)
        if any(entry.name == ".git" for entry in entries):
            self._new_repositories.add(folder)
        if suspects := suspects_among(self._rules, folder, entries):
            self._watch_writes(folder)
            self._due.update(suspects)

    def note_change(self, folder: str, name: str, is_closed: bool) -> None:
        path = os.path.join(folder, name)
        if is_closed:
            self._closed.add(path)
        if name == ".gitignore" or path.endswith("/.git/info/exclude"):
            top = folder.removesuffix("/.git/info")
            self._due_folders.update(each for each in self._folders if is_within(each, top))
        elif folder not in self._due_folders and (name == ".git" or self._rules.needs_look(path)):
            self._due_folders.add(folder)
        if self._rules.is_suspect(name) and not self._rules.is_in_package(path):
            self._due.add(path)
        self._judged.pop(path, None)

    def is_due(self, logs: Iterable[WriteLog]) -> bool:
        """Says whether `update` has work although the tree did not change. A worktree's repository lies elsewhere."""
        self._read(logs)
        return bool(self._due) or any(map(self._has_changed, self._repositories))

    def update(self, logs: Iterable[WriteLog]) -> None:
        self._read(logs)
        for folder in list(self._due_folders):
            self._folders.discard(folder)
            with suppress(OSError), os.scandir(folder) as entries:
                self.look_in(folder, list(entries))
        self._due_folders = set()
        for top in self._new_repositories.union(filter(self._has_changed, self._repositories)):
            self._follow_repository(top)
        self._new_repositories = set()
        found = dict(self.found)
        due, self._due = self._due, set()
        self._judge(due.union(self.found), found)
        self._judge(self._withheld_objects(), found)
        self._closed = set()
        self._rules.ledger.save()
        if found != self.found:
            self.found = found

    def _read(self, logs: Iterable[WriteLog]) -> None:
        now = time.time()
        cursors = {}
        for log in logs:
            log.refresh()
            cursors[log] = len(log.paths)
            for path in log.paths[self._cursors.get(log, 0) : cursors[log]]:
                self._claims[path] = now
                if "/objects/" in path:
                    self._rules.ledger.add_stored(path.rpartition("/objects/")[2].replace("/", ""))
        self._cursors = cursors
        if not cursors:
            self._claims = {}

    def _has_changed(self, top: str) -> bool:
        repository, refs = self._repositories[top]
        if stamp_at(repository.shared_folder + "/refs") != refs:  # A stash changes this.
            return True
        if top in self._searched and self._searched[top] != self._search_stamp(repository):
            return True
        return bool(self.found) and not repository.is_current

    def _follow_repository(self, top: str) -> None:
        _, refs_before = self._repositories.pop(top, (None, None))
        repository = Repository.holding(top, self._rules.roots)
        if not repository or repository.top != top:
            return
        refs = stamp_at(repository.shared_folder + "/refs")
        self._repositories[top] = repository, refs
        if refs != refs_before and not self._claims.pop(repository.shared_folder + "/refs/stash", 0):
            self._rules.withhold_stashed(repository)
        for path in self.found:  # It may have been committed.
            self._judged.pop(path, None)

    def _search_stamp(self, repository: Repository) -> tuple[int, int]:
        return len(self._rules.ledger.withheld()), stamp_at(repository.pack_folder)

    def _withheld_objects(self) -> set[str]:
        paths: set[str] = set()
        blobs = self._rules.ledger.withheld()
        for top, (repository, _) in self._repositories.items() if blobs else ():
            paths.update(map(repository.loose_path, blobs))
            if self._searched.get(top) != (stamp := self._search_stamp(repository)):
                self._searched[top] = stamp
                for pack in self._rules.withheld_packs(repository):
                    paths.add(pack)
                    self._judged.pop(pack, None)
        return paths

    def _judge(self, paths: set[str], found: dict[str, MaskedFile]) -> None:
        for path in paths:
            try:
                self._judge_one(path, os.lstat(path), found)
            except FileNotFoundError, NotADirectoryError:
                found.pop(path, None)
                self._judged.pop(path, None)
            except OSError:  # A command may have locked its folder for a moment.
                self._due.add(path)

    def _judge_one(self, path: str, status: os.stat_result, found: dict[str, MaskedFile]) -> None:
        stamp = hash((status.st_ino, status.st_size, status.st_ctime_ns))
        if self._judged.get(path) == stamp:
            return
        is_settled = time.time_ns() - status.st_ctime_ns > CLOCK_TICK_NS  # Otherwise it could change again unseen.
        real, status, mask = judge(self._rules, path, status, self._is_by_agent(path, status))
        self._judged[path] = stamp if is_settled else 0
        before = found.pop(path, None)
        if mask and not (self._path_rules.is_protected(real) or self._rules.is_hidden(real)):
            found[real] = MaskedFile(status, mask)
        elif before and not mask and os.path.samestat(before.stat, status):
            before.is_released = True

    def _is_by_agent(self, path: str, status: os.stat_result) -> bool:
        claimed_at = self._claims.pop(path, 0)
        if claimed_at and not status.st_size and path not in self._closed:
            self._claims[path] = status.st_ctime + OPEN_SEC
        is_masked = path in self.found and self.found[path].stat.st_ino == status.st_ino
        return not is_masked and status.st_ctime < claimed_at + CLAIM_SEC
