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
from services.machine.sandbox.git.rules import may_save, remotes_in
from services.machine.sandbox.git.settings import GivenSettings, Stamp, read_small, stamp

type Changes = dict[str, list[str]]
"""Each changed name has all its new values, and a removed one has none."""

MAX_CHANGES = 200

_writing = threading.Lock()  # A key's two sandboxes share their copies.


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
        self._added = settings.folder.parents[1] / f"remotes-1-{name}"  # the remotes that commands of any key added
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
            owners = remotes_in(set(real) - self._added_addresses()) | self._settings.remotes
            remotes = owners | remotes_in(drafted)
            if refused := [each for each in changes if not may_save(each, changes[each], owners, remotes)]:
                return refused
            if changes:
                edited = _edited(content, changes, git, self._settings.folder.parent)
                _overwrite(folder.open_to_write(name, 0), edited, lasting=True)
                self._note_remotes(changes)
            os.unlink(f"{name}.lock", dir_fd=folder.fd)
        self.renew()
        return []

    def _added_addresses(self) -> set[Setting]:
        with suppress(OSError, msgspec.DecodeError):
            pairs = msgspec.msgpack.decode(self._added.read_bytes(), type=list[tuple[bytes, bytes]])
            return {(os.fsdecode(name), os.fsdecode(value)) for name, value in pairs}
        return set()

    def _note_remotes(self, saved: Changes) -> None:
        addresses = [(name, value) for name in saved for value in saved[name] if remotes_in([(name, value)])]
        if addresses:
            addresses += [each for each in self._added_addresses() if each[0] not in saved]
            write_private(self._added, msgspec.msgpack.encode([tuple(map(os.fsencode, each)) for each in addresses]))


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
