"""A command reads a copy of a repository's config, without credentials. Harmless changes reach the real one."""

import errno
import hashlib
import os
import tempfile
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from services.lib.config.home import write_private
from services.machine.fs.platforms import Folder
from services.machine.sandbox.git.program import Git, Setting, config_text
from services.machine.sandbox.git.rules import is_preference, is_tracking, may_save, remotes_in, retracked
from services.machine.sandbox.git.settings import GivenSettings, Stamp, read_small, stamp

type Changes = dict[str, list[str]]
"""Each changed name has all its new values, and a removed one has none."""

MAX_CHANGES = 200

_writing = threading.Lock()  # A key's two sandboxes share their copies.


class Origins(msgspec.Struct):
    """Tells the owner's remotes and tracking from those of commands, of any key."""

    added: set[tuple[bytes, bytes]] = set()  # by commands
    removed: set[tuple[bytes, bytes]] = set()  # These were the owner's.


def changes_between(before: Iterable[Setting], after: Iterable[Setting]) -> Changes:
    old, new = _by_name(before), _by_name(after)
    return {name: new.get(name, []) for name in new | old if new.get(name) != old.get(name)}


def _by_name(settings: Iterable[Setting]) -> Changes:
    values: Changes = {}
    for name, value in settings:
        values.setdefault(name, []).append(value)
    return values


class ConfigCopy:
    def __init__(self, real: str, settings: GivenSettings) -> None:
        self.real = real
        self._settings = settings
        name = hashlib.sha256(os.fsencode(real)).hexdigest()[:16]
        self._copy = settings.folder / f"git-config-{name}"
        self.given = f"{settings.given}/{self._copy.name}"
        self._origins = settings.folder.parents[1] / f"git-origins-1-{name}"
        self._stamp: Stamp | None = None

    @property
    def is_stale(self) -> bool:
        return self._stamp != stamp(self.real)

    def renew(self) -> None:
        with _writing, suppress(OSError):
            self._copy.touch()
            self._stamp = stamp(self.real)
            settings = self._settings.git.parse(read_small(self.real)) or ()
            text = config_text(self._settings.rewrite(settings, os.path.dirname(self.real)))
            _overwrite(os.open(self._copy, os.O_WRONLY), os.fsencode(text))

    def save_draft(self) -> list[str]:
        """Stands in for git's renaming of `config.lock`. Saves all its changes, or returns the names that it can't."""
        git = self._settings.git
        name = os.path.basename(self.real)
        with _writing, Folder(os.path.dirname(self.real)) as folder:
            drafted = git.parse(read_small(f"{self.real}.lock"))
            content = read_small(self.real)
            real = git.parse(content)
            if drafted is None or real is None:
                raise OSError(errno.EINVAL, "git can't read it")
            changes = changes_between(git.parse(self._copy.read_bytes()) or (), drafted)
            if len(changes) > MAX_CHANGES:
                raise OSError(errno.E2BIG, "too many settings changed")
            origins = self._read_origins()
            owners = set(real) - _decoded(origins.added)
            owners_remotes = remotes_in(owners) | self._remotes_elsewhere()
            remotes = owners_remotes | remotes_in(drafted)
            written = [(each, value) for each in changes for value in changes[each]]
            refused = [each for each in changes if not may_save(each, changes[each], owners_remotes, remotes)]
            refused += retracked(written, owners | _decoded(origins.removed), owners_remotes)
            if name == "config.worktree":  # It would override the remotes in the repository's own config.
                refused += [each for each in changes if not is_preference((each, ""))]
            if refused:
                return list(dict.fromkeys(refused))
            if changes:
                edited = _edited(content, changes, git, self._settings.folder.parent)
                origins.added -= _encoded(each for each in real if each[0] in changes)
                origins.added |= _encoded(each for each in written if is_tracking(each[0]) or remotes_in([each]))
                origins.removed |= _encoded(each for each in owners if is_tracking(each[0]) and each[0] in changes)
                write_private(self._origins, msgspec.msgpack.encode(origins))
                _overwrite(folder.open_to_write(name, 0), edited, lasting=True)
            os.unlink(f"{name}.lock", dir_fd=folder.fd)
        self.renew()
        return []

    def remotes(self) -> tuple[set[str], set[str]]:
        """Returns the names of the owner's remotes, and of those that commands added."""
        with suppress(OSError):
            real = set(self._settings.git.parse(read_small(self.real)) or ())
            owners = remotes_in(real - _decoded(self._read_origins().added))
            return owners, remotes_in(real) - owners
        return set(), set()

    def _remotes_elsewhere(self) -> set[str]:
        """Returns those that the owner's global, included and per-worktree files define."""
        found = set(self._settings.remotes)
        git_dir = Path(self.real).parent
        for config in (git_dir / "config.worktree", *git_dir.glob("worktrees/*/config.worktree")):
            with suppress(OSError):
                found |= remotes_in(self._settings.git.parse(read_small(config)) or ())
        return found

    def _read_origins(self) -> Origins:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.msgpack.decode(self._origins.read_bytes(), type=Origins)
        return Origins()


def _encoded(settings: Iterable[Setting]) -> set[tuple[bytes, bytes]]:
    return {(os.fsencode(name), os.fsencode(value)) for name, value in settings}


def _decoded(settings: set[tuple[bytes, bytes]]) -> set[Setting]:
    return {(os.fsdecode(name), os.fsdecode(value)) for name, value in settings}


def _overwrite(descriptor: int, content: bytes, lasting: bool = False) -> None:
    """A new file would be free of the mounts on this one. It is a valid config at each step."""
    with open(descriptor, "wb") as file:
        file.write(content.ljust(os.fstat(descriptor).st_size, b"\n"))
        file.truncate(len(content))
        if lasting:
            os.fsync(descriptor)


def _edited(content: bytes, changes: Changes, git: Git, scratch: Path) -> bytes:
    """Git makes the edits, so the owner's comments and order stay."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        draft = Path(folder, "config")
        draft.write_bytes(content)
        for name, values in changes.items():
            edits = [("--add" if at else "--replace-all", "--", name, value) for at, value in enumerate(values)]
            if not values:  # It fails if the owner has removed it too.
                git.config("-f", str(draft), "--unset-all", "--", name)
            if any(git.config("-f", str(draft), *edit) is None for edit in edits):
                raise OSError(f"git could not set {name}")
        return draft.read_bytes()
