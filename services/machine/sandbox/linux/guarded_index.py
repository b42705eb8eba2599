"""The guarded names in one tree, found by one scan and then kept up to date from the kernel's events."""
# ruff: noqa: E402

import asyncio
import errno
import hashlib
import os
import re
import stat
import sys
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

assert sys.platform == "linux"

from services.lib.config.home import write_private
from services.lib.tools import NotStarted
from services.machine.fs import git_config, guarded
from services.machine.fs.inotify import NAMES, Inotify, sees_all_changes
from services.machine.fs.path_rules import PathRules
from services.machine.fs.paths import is_within
from services.machine.fs.secrets.names import PACKAGE_FOLDERS, is_sensitive_name, lies_in
from services.machine.fs.write_log import WriteLog
from services.machine.sandbox.launch import Launch
from services.machine.sandbox.linux.masked_files import MaskedFiles

type Guard = Literal["secret", "protected", "unlisted", "read-only", "pinned"]
HIDDEN: tuple[Guard, ...] = ("secret", "protected", "unlisted")
MAX_PATH_BYTES = 3000
MAX_ROUNDS = 50
CLOCK_STEP_NS = 2 * 10**9  # Two changes this close may get the same time.
LISTABLE = stat.S_IRUSR | stat.S_IXUSR
CLOSED, MOVED, IS_FOLDER = 0x8, 0xC0, 0x40000000  # in an event's mask
_INNER_GIT_DIR = re.compile(r"/\.git/(modules|worktrees)(/|$)")

type Change = tuple[str, str, int]
type Identity = tuple[int, bytes, int]
SavedState = tuple[set[tuple[int, bytes]], set[Identity]]


@dataclass(frozen=True, eq=False)
class GuardedPath:
    """One sighting. A name that is made again is a new sighting, even if it gets its old inode."""

    guard: Guard
    stat: os.stat_result
    parent: int  # the inode of its folder


class GuardedIndex:
    def __init__(self, tree: str, path_rules: PathRules, state_folder: Path, approved: set[str]) -> None:
        self.tree = tree
        self._path_rules = path_rules
        self._approved = approved
        self.inode = os.stat(tree).st_ino
        self.found: dict[str, GuardedPath] = {}
        """It is replaced whenever it changes, and never altered."""
        self.suspects: frozenset[str] = frozenset()
        """Nobody may write these names unasked, and a command may have made them. They get checks, not mounts."""
        self.masked = MaskedFiles(path_rules, partial(self._watch, writes=True))
        self.writers: dict[Launch, bool] = {}
        """These commands may write here. Each is True while it could be doing so."""
        self._checked: dict[str, tuple[int, int]] = {}  # each suspect's inode and time of change
        self._named: set[str] = set()  # the hooks and includes that the repositories' configs name
        self.lock = asyncio.Lock()
        self._scanned = False
        self._inotify: Inotify | None = None  # Without one, each refresh is a scan.
        with suppress(OSError):
            if sees_all_changes(tree):
                self._inotify = Inotify()
                self._release = weakref.finalize(self, self._inotify.close)
        self._unlisted: list[str] = []
        # A secret stays one when a command moves its folder to where its name would not count.
        self._state_file = state_folder / f"names-1-{hashlib.sha256(os.fsencode(tree)).hexdigest()[:16]}"
        self._secrets: set[tuple[int, bytes]] = set()
        self._made: set[Identity] = set()  # the suspects, for the next sandbox
        with suppress(OSError, msgspec.DecodeError):
            self._secrets, self._made = msgspec.msgpack.decode(self._state_file.read_bytes(), type=SavedState)
        # Those with a well-known name get a masked copy, and are followed by the ledger.
        self._secrets = {each for each in self._secrets if not is_sensitive_name(guarded.fold(os.fsdecode(each[1])))}

    @property
    def is_watched(self) -> bool:
        return self._inotify is not None

    @property
    def is_written(self) -> bool:
        return True in list(self.writers.values())

    @property
    def _logs(self) -> list[WriteLog]:
        return [launch.writes for launch in list(self.writers)]

    def leave(self, command: Launch) -> None:
        """After the last command, the tree's own repository is the owner's, whoever made it."""
        del self.writers[command]
        if self.suspects and not self.writers:
            self.suspects = self._nested_suspects()

    def _nested_suspects(self) -> frozenset[str]:
        return frozenset(path for path in self.suspects if f"{self.tree}/.git" not in (path, os.path.dirname(path)))

    def changed_suspects(self) -> dict[str, bool]:
        """Returns those that may have changed since the last call, and whether only the owner can have done that."""
        changed = {}
        before = self._checked
        self._checked = {}
        for path in sorted(self.suspects):
            with suppress(OSError):
                status = os.lstat(path)
                inode, changed_at = before.get(path, (0, 0))
                last_change = _last_change_ns(path, status)
                settled = time.time_ns() - last_change > CLOCK_STEP_NS
                self._checked[path] = status.st_ino, last_change if settled else 0
                if guarded.asks_to_write(os.path.basename(path)):  # A folder's time says nothing of what is in it.
                    changed[path] = not self.writers
                elif (status.st_ino, last_change) != (inode, changed_at):
                    # A quiet command can still write to a file that it has open.
                    has_new_name = stat.S_ISDIR(status.st_mode) and last_change == status.st_ctime_ns
                    closed = not self.writers or has_new_name or inode not in (0, status.st_ino)
                    changed[path] = closed and not self.is_written
        return changed

    def originals_of(self, suspect: str) -> list[str]:
        """Returns the owner's settings of that name in the folders above, which a new worktree or clone copies."""
        name = os.path.basename(suspect)
        above = (str(folder / name) for folder in Path(suspect).parents) if guarded.asks_to_write(name) else ()
        return [path for path in above if path in self.found and path not in self.suspects]

    def trust(self, path: str) -> None:
        """The owner has made it theirs. Its whole repository gets mounts, unless a command may have that open."""
        theirs = path if self.writers else "".join(path.partition("/.git/")[:2]).removesuffix("/")
        self.suspects -= {each for each in self.suspects if is_within(each, theirs)}
        self._follow_repositories()
        self._save(self._secrets)

    async def refresh(self) -> None:
        """Call it with `lock` held."""
        changes = self._changes()
        if not self._scanned:
            changes = None
        if changes != [] or self._unlisted or self.masked.is_due(self._logs):
            self._scanned = False  # If the update fails, its events are lost.
            await asyncio.to_thread(self._update, changes)
            self._scanned = True

    def _changes(self) -> list[Change] | None:
        return self._inotify.events() if self._inotify else None

    def _watch(self, folder: str, writes: bool = False) -> None:
        try:
            if self._inotify:
                self._inotify.add(folder, names_only=not (writes or self.masked.wants_writes_in(folder)))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.ENOMEM):
                raise
            self._inotify = None
            self._release()

    def _update(self, changes: list[Change] | None) -> None:
        found = dict(self.found)
        for path in self._unlisted:
            if os.access(path, os.R_OK | os.X_OK) and len(os.fsencode(path)) <= MAX_PATH_BYTES:
                self._rescan(path, True, found)
        for _ in range(MAX_ROUNDS):
            self._apply(changes, found)
            if not self._inotify:
                break
            # A folder that moved during the scan may have been missed at both its places.
            changes = self._changes()
            if changes is not None and not any(mask & IS_FOLDER and mask & MOVED for _, _, mask in changes):
                self._apply(changes, found)
                break
        else:
            raise NotStarted(f"Folders in {self.tree} keep moving, so its secrets can't be hidden. Try again.")
        if found != self.found:
            self._adopt(found)

    def _apply(self, changes: list[Change] | None, found: dict[str, GuardedPath]) -> None:
        if changes is None:
            self._rescan(self.tree, True, found)
        named = (each for each in changes or () if each[2] & NAMES)
        for folder, name, is_folder in dict.fromkeys((*each[:2], each[2] & IS_FOLDER) for each in named):
            if name:
                self._rescan(os.path.join(folder, name), bool(is_folder), found)
        for (folder, name), mask in {each[:2]: each[2] for each in changes or () if each[1]}.items():
            self.masked.note_change(folder, name, bool(mask & CLOSED))
        self.masked.update(self._logs)

    def _adopt(self, found: dict[str, GuardedPath]) -> None:
        before = {path: each for path, each in self.found.items() if path not in self.suspects}
        moved = {_identity(path, each) for path, each in before.items()}
        suspects = set(self.suspects)
        if not self.found:
            suspects |= {path for path, each in found.items() if _identity(path, each) in self._made}
        for path, each in found.items() if self.is_written else ():
            # No command can replace a name that has a mount, and a link has none.
            old = before.get(path)
            replaced = old and old.parent == each.parent and not stat.S_ISLNK(old.stat.st_mode)
            if each.guard not in ("secret", "unlisted") and not replaced and _identity(path, each) not in moved:
                suspects.add(path)
        for written in list(self._approved):
            if guards := {path for path in found if is_within(written, path) and found[path].guard == "read-only"}:
                suspects -= guards
                self._approved.discard(written)
        self.suspects = frozenset(suspects & found.keys())
        self.found = found
        self._unlisted = [path for path, each in found.items() if each.guard == "unlisted"]
        files = ((path, each) for path, each in found.items() if each.guard == "secret")
        secrets = {_identity(path, each)[:2] for path, each in files if not stat.S_ISSOCK(each.stat.st_mode)}
        self._follow_repositories()
        self._save(secrets | self._secrets if self.writers or self._unlisted else secrets)

    def _save(self, secrets: set[tuple[int, bytes]]) -> None:
        made = {_identity(path, self.found[path]) for path in self._nested_suspects() if path in self.found}
        if (secrets, made) != (self._secrets, self._made):
            self._secrets, self._made = secrets, made
            with suppress(OSError):
                write_private(self._state_file, msgspec.msgpack.encode((secrets, made)))

    def _follow_repositories(self) -> None:
        """A config that a command may have written names nothing."""
        repositories = (path for path in self.found if path.endswith("/.git"))
        owners = (path for path in repositories if not self.suspects & {path, f"{path}/config"})
        named = {
            path for each in owners for path in git_config.git_controls(each) if not git_config.is_git_control(path)
        }
        changed = named ^ self._named
        self._named = named
        found = dict(self.found)
        for path in (each for each in changed if is_within(each, self.tree)):
            found.pop(path, None)
            with suppress(OSError):
                self._note(path, os.lstat(path), found)
        if found != self.found:
            self.found = found

    def _rescan(self, path: str, folder: bool, found: dict[str, GuardedPath]) -> None:
        for gone in [each for each in found if is_within(each, path)] if folder else [path]:
            found.pop(gone, None)
        ahead = [path]
        while ahead:
            path = ahead.pop()
            try:
                if self._note(path, os.lstat(path), found):
                    self._watch(path)
                    with os.scandir(path) as listing:
                        entries = list(listing)
                    ahead += [entry.path for entry in entries if self._may_matter(entry)]
                    self.masked.look_in(path, entries)
            except FileNotFoundError, NotADirectoryError:
                continue
            except OSError:  # What can't be looked into is hidden whole.
                while not os.path.lexists(path):
                    path = os.path.dirname(path)
                with suppress(OSError):
                    if self.writers and _unlock(path):  # A command may have hidden something in it.
                        ahead.append(path)
                    else:
                        found[path] = GuardedPath("unlisted", os.lstat(path), 0)

    def _may_matter(self, entry: os.DirEntry[str]) -> bool:
        return not entry.is_file(follow_symlinks=False) or bool(self._guard(entry.path, entry.inode(), stat.S_IFREG))

    def _note(self, path: str, status: os.stat_result, found: dict[str, GuardedPath]) -> bool:
        """Returns whether to look inside."""
        folder = stat.S_ISDIR(status.st_mode)
        if guard := self._guard(path, status.st_ino, status.st_mode):
            found[path] = GuardedPath(guard, status, os.stat(os.path.dirname(path)).st_ino)
        if guard == "secret" and not stat.S_ISSOCK(status.st_mode):
            self._path_rules.secrets.note_hidden(path, status.st_ino)
        if folder and guard not in HIDDEN and (not os.access(path, os.X_OK) or len(os.fsencode(path)) > MAX_PATH_BYTES):
            raise PermissionError
        return folder and guard not in HIDDEN

    def _guard(self, path: str, inode: int, mode: int) -> Guard | None:
        path_rules = self._path_rules
        folder = stat.S_ISDIR(mode)
        parent, _, name = path.rpartition("/")
        if path_rules.is_protected(path):
            return "protected"
        if stat.S_ISSOCK(mode) or (not path_rules.allow_sensitive and (inode, os.fsencode(name)) in self._secrets):
            return "secret"
        below = path[len(self.tree) :]
        published = lies_in(PACKAGE_FOLDERS, parent[len(self.tree) :])
        if not published and "/.git/" not in below and path_rules.secrets.is_hidden(path, folder):
            return "secret"
        if folder and guarded.fold(name) == ".git":
            return "pinned"
        if path_rules.is_read_only(path):
            inherited = path_rules.is_read_only(parent) and not guarded.fold(parent).endswith("/.git")
            return None if inherited else "read-only"
        if stat.S_ISLNK(mode) and _INNER_GIT_DIR.search(git_config.as_dot_git(path, path_rules.git_dirs)):
            return "pinned"  # It could lead a submodule or worktree to a config that has no guard.
        asks = not published and guarded.fold(name) in guarded.ASK_TO_WRITE and path != self.tree
        return "read-only" if asks or path in self._named else None


def _last_change_ns(path: str, status: os.stat_result) -> int:
    """A folder of hooks also changes with each hook in it."""
    times = [status.st_ctime_ns]
    if stat.S_ISDIR(status.st_mode) and guarded.fold(os.path.basename(path)) == "hooks":
        with suppress(OSError), os.scandir(path) as hooks:
            times += (each.stat(follow_symlinks=False).st_ctime_ns for each in hooks)
    return max(times)


def _unlock(folder: str) -> bool:
    """Gives its owner back the right to list it. Returns whether that was lacking."""
    mode = os.lstat(folder).st_mode
    with suppress(OSError):
        if stat.S_ISDIR(mode) and mode & LISTABLE != LISTABLE and os.path.realpath(folder) == folder:
            os.chmod(folder, stat.S_IMODE(mode) | LISTABLE)
            return True
    return False


def _identity(path: str, found: GuardedPath) -> Identity:
    return found.stat.st_ino, os.fsencode(os.path.basename(path)), found.parent
