"""Decides whether a file is a secret. File tools, search and the sandbox all go by it."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from services.machine.fs import ignores
from services.machine.fs.guarded import fold
from services.machine.fs.paths import ancestors, is_within, split
from services.machine.fs.platforms import open_reader
from services.machine.fs.secrets import names
from services.machine.fs.secrets.ledger import Ledger
from services.machine.fs.secrets.packs import Span, find_in_packs
from services.machine.fs.secrets.redacting import has_credentials, without_credentials
from services.machine.fs.secrets.repository import Repository, blob_id, blob_ids
from services.machine.fs.text import Encoding, text_of

MAX_SECRET_BYTES = 1 << 20
"""A larger file with a secret's name reads as empty."""
MAX_CHECKED_BYTES = 64 << 10
"""A larger file is no secret by its content."""
GIT_CONFIGS = ("config", "config.worktree")


@dataclass(frozen=True)
class Mask:
    data: bytes
    in_repository: str = ""  # its path from the top of its repository, if it lies in one
    is_tracked: bool = False  # HEAD has another version of the file.
    blanked: tuple[Span, ...] = ()  # It is one of git's packs, and commands get all of it but these parts.


@dataclass(frozen=True)
class SecretRules:
    patterns: tuple[str, ...] = ()  # the owner's, as in .gitignore
    allow_all: bool = False
    roots: tuple[str, ...] = ()
    ledger: Ledger = field(default_factory=Ledger, compare=False)

    def is_hidden(self, path: str, folder: bool = False) -> bool:
        """Says whether it is refused whole, with no masked copy: the owner lists it, or it lies in a key store."""
        if self.allow_all:
            return False
        moved = self.ledger.moved
        former = [moved[each] + path[len(each) :] for each in ancestors(path) if each in moved] if moved else []
        return any(self._is_listed(each, folder) for each in (path, *former))

    def note_hidden(self, path: str, inode: int) -> None:
        """A command can move the folder above it, to where the owner's pattern does not fit."""
        first = self.ledger.origin(path, inode)
        self.ledger.add_secret(path, inode, first if first and self._is_listed(first, os.path.isdir(path)) else path)

    def is_sensitive(self, path: str, folder: bool = False) -> bool:
        """Goes by the name alone, for files that are not given in a masked copy."""
        is_named = not (folder or self.allow_all) and names.is_sensitive_name(fold(split(path)[1]))
        return (is_named and not self._is_shown(path)) or self.is_hidden(path, folder)

    def has_secret_name(self, path: str) -> bool:
        """It holds whatever the owner allows, and also for a file that has been a secret by its content."""
        name = split(path)[1]
        return names.is_sensitive_name(fold(name)) or self._is_listed(path) or bool(self.ledger.origin(path))

    def is_suspect(self, name: str) -> bool:
        """Says whether the name alone is a reason to look at a file."""
        folded = fold(name)
        return name in self.ledger.names or names.is_sensitive_name(folded) or names.is_likely_name(folded)

    def needs_look(self, path: str, link: str = "") -> bool:
        """Says quickly whether `mask_of` could find a secret."""
        name = split(path)[1]
        is_named = self.is_suspect(name) or name in GIT_CONFIGS or (link and self.is_suspect(split(link)[1]))
        return not self.allow_all and bool(is_named or self.is_ignored(path))

    def checks_content_in(self, folder: str) -> bool:
        return not names.lies_in(names.GENERATED_FOLDERS, fold(self._below_root(folder)))

    def is_ignored(self, path: str) -> bool:
        """A log does not count, since a mask would keep the program that writes it from running."""
        folder, name = split(path)
        return not name.endswith(".log") and self.checks_content_in(folder) and ignored_in(folder)(path)

    def is_in_package(self, path: str) -> bool:
        return names.lies_in(names.PACKAGE_FOLDERS, self._below_root(path))

    def mask_of(
        self, path: str, found: os.stat_result, link: str = "", data: bytes | None = None, by_agent: bool = False
    ) -> Mask | None:
        """Returns what agents see in place of the file `found` at this real path, or None if they see it as it is.

        `link` is a path that leads to it, and `data` its content if that is at hand. `by_agent` says that a command
        has just written it.
        """
        if self.allow_all or not stat.S_ISREG(found.st_mode):
            return None
        if stored_for := self.ledger.object_of(path):
            return None if self._is_shown(stored_for) else Mask(b"")
        if packed := self.ledger.packed_in(path):
            spans = tuple(span for blob, span in packed.items() if not self._is_shown(self.ledger.withheld_for(blob)))
            return Mask(b"", blanked=spans) if spans else None
        origin = self.ledger.origin(path, found.st_ino)
        name = fold(split(path)[1])
        called = [each for each in (origin, link, path) if each and names.is_sensitive_name(fold(split(each)[1]))]
        is_likely = names.is_likely_name(name)
        if called:
            origin = called[0]
        elif name in GIT_CONFIGS and f"{os.sep}.git{os.sep}" in path:
            return _masked_git_config(_read(path, found) if data is None else data)
        elif not origin and (found.st_size > MAX_CHECKED_BYTES or not (is_likely or self.is_ignored(path))):
            return None
        if self._is_shown(origin or path):
            return None
        data = _read(path, found) if data is None else data
        if data is None and not (origin or is_likely):
            return None
        if not called and data is not None and not has_credentials(text_of(data) or "", name):
            return None
        return self._judge(path, found.st_ino, origin or path, data, bool(called), by_agent)

    def note_moved(self, source: str, arrival: str) -> None:
        """A file that an agent may read becomes no secret when the agent moves it. Call it before the move."""
        old_name, new_name = split(source)[1], split(arrival)[1]
        if self._is_shown(source) or not (self.is_suspect(new_name) or old_name in self.ledger.names):
            return
        self.ledger.add_alias(old_name, new_name)  # A command could swap a secret's folder in at the last moment.
        with suppress(OSError):
            if (data := _read(source, os.lstat(source))) is not None:
                self.note_written(arrival, data)
        self.ledger.save()

    def note_written(self, path: str, data: bytes) -> None:
        """An agent has made this content from what it may read, so it is no secret."""
        if self.allow_all or self._is_shown(path) or len(data) > MAX_SECRET_BYTES:
            return  # It may have edited a real secret, which the owner may hide again.
        is_checked = len(data) <= MAX_CHECKED_BYTES and self.is_ignored(path)
        if self.is_suspect(split(path)[1]) or (
            is_checked and has_credentials(text_of(data) or "", fold(split(path)[1]))
        ):
            self.ledger.add_written(blob_id(data))
            self.ledger.save()

    def withhold_stashed(self, repository: Repository) -> None:
        """Keeps the secrets in its stashes from being read, or taken for committed."""
        stashed = {blob: path for path, blob in repository.stashed() if self.has_secret_name(path)}
        unknown = [blob for blob in stashed if not (self.ledger.is_written(blob) or self.ledger.withheld_for(blob))]
        for blob in set(unknown) - repository.committed(unknown):
            self.ledger.withhold(blob, stashed[blob])

    def withheld_packs(self, repository: Repository) -> set[str]:
        """Notes and returns its packs that hold a withheld blob."""
        paths = set()
        for pack, blob, span in find_in_packs(repository.pack_folder, self.ledger.withheld()):
            self.ledger.add_packed(pack, blob, span)
            paths.add(os.path.join(repository.pack_folder, pack))
        return paths

    def _judge(
        self, path: str, inode: int, origin: str, data: bytes | None, by_name: bool, by_agent: bool
    ) -> Mask | None:
        from services.machine.fs.secrets.formats import masked_copy  # It loads the parsers, which few calls need.

        blob = "" if data is None else blob_id(data)
        if blob and by_agent:
            self.ledger.add_written(blob)
        if self.ledger.is_written(blob):
            return None
        repository = Repository.holding(split(path)[0], self.roots)
        if repository and data is not None and self._is_committed(repository, path, data):
            return None
        if not self.is_in_package(path):
            self.ledger.add_secret(path, inode, origin, blob if data else "")
        masked = masked_copy(names.without_backup_ending(fold(split(origin)[1])), data or b"", by_name)
        if not repository:
            return Mask(masked)
        return Mask(masked, os.path.relpath(path, repository.top), bool(repository.id_at_head(path)))

    def _is_committed(self, repository: Repository, path: str, data: bytes) -> bool:
        """Whoever knows a stored blob's id can commit it, so one that was seen uncommitted never counts."""
        blobs = blob_ids(data)
        may_count = not any(map(self.ledger.withheld_for, blobs))
        if may_count and (repository.id_at_head(path) in blobs or _any_committed(repository, repository.stored(blobs))):
            return True
        for blob in repository.stored(blobs):
            self.ledger.withhold(blob, path)
        return False

    def _below_root(self, path: str) -> str:
        return path[min((len(root) for root in self.roots if is_within(path, root)), default=0) :]

    def _is_listed(self, path: str, folder: bool = False) -> bool:
        parts = fold(path).split(os.sep)
        if any(part in names.SENSITIVE_FOLDERS for part in parts) and not self._is_shown(path, folder):
            return True
        if not self.patterns:
            return False
        # A pattern such as `config/prod.yml` starts at a root, and a key may have one further down.
        spellings = ("/".join(parts[start:]) + "/" * folder for start in range(len(parts)))
        return any(map(self._verdict, spellings))

    def _is_shown(self, path: str, folder: bool = False) -> bool:
        """Says whether a `!` pattern of the owner's names it."""
        if not self.patterns:
            return False
        return self._verdict(fold(self._below_root(path)).replace(os.sep, "/") + "/" * folder) is False

    @cached_property
    def _verdict(self) -> Callable[[str], bool | None]:
        from pathspec import GitIgnoreSpec

        spec = GitIgnoreSpec.from_lines(map(self._as_line, self.patterns))
        return lambda path: spec.check_file(path).include

    def _as_line(self, pattern: str) -> str:
        if pattern.startswith("!"):
            return "!" + fold(self._below_root(os.path.expanduser(pattern[1:])))
        return fold(os.path.expanduser(pattern))


def ignored_in(folder: str) -> Callable[[str], bool]:
    """Returns the test of whether git ignores a file in this folder, by its rules as they are now."""
    stamps = []
    for top in ancestors(folder):
        is_top = os.access(f"{top}/.git", os.F_OK)
        for name in (".gitignore", ".git/info/exclude")[: 1 + is_top]:
            if os.access(file := f"{top}/{name}", os.F_OK):
                with suppress(OSError):
                    found = os.stat(file)
                    stamps.append((top, found.st_ino, found.st_size, found.st_ctime_ns))
        if is_top:
            break
    return _ignored_in(stamps[-1][0], folder, tuple(stamps)) if stamps else lambda path: False


@lru_cache(maxsize=1024)
def _ignored_in(top: str, folder: str, stamps: object) -> Callable[[str], bool]:
    rules = _rules_in(top, folder, stamps)
    return (lambda path: True) if rules is None else lambda path: ignores.matches(rules, path, False)


@lru_cache(maxsize=1024)
def _rules_in(top: str, folder: str, stamps: object) -> ignores.Rules | None:
    """Returns None if the whole folder is ignored."""
    if folder == top:
        return ignores.rules_in(folder)
    above = _rules_in(top, os.path.dirname(folder), stamps)
    return None if above is None or ignores.matches(above, folder, True) else ignores.rules_in(folder, above)


@lru_cache(maxsize=1024)
def _any_committed(repository: Repository, blobs: frozenset[str]) -> bool:
    return bool(repository.committed(blobs))


def _masked_git_config(data: bytes | None) -> Mask | None:
    text = Encoding().decode(data or b"", "")
    masked = without_credentials(text)
    return None if masked == text and data is not None else Mask(Encoding().encode(masked))


def _read(path: str, found: os.stat_result) -> bytes | None:
    """Returns None if it is too large, can't be read, or is another file by now."""
    with suppress(OSError), open_reader(path) as file:
        if found.st_size <= MAX_SECRET_BYTES and os.path.samestat(os.fstat(file.fileno()), found):
            return file.read(MAX_SECRET_BYTES + 1)
    return None
