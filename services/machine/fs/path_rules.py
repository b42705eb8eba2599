"""Decides what one key may touch on this machine. File tools, the sandbox, skills and transfers all go by it.

Every path here is absolute and real; `services.machine.fs.paths` makes one from what an agent typed.
"""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from bus_schema.base import Caller
from services.lib.config.addresses import redis_socket
from services.lib.config.home import config_path
from services.lib.config.live import LiveSettings
from services.lib.config.settings import Files
from services.lib.tools import Refused
from services.machine.fs import git_config, git_layout, guarded
from services.machine.fs.guarded import fold
from services.machine.fs.paths import entry_path, is_within, overlap, real_path
from services.machine.fs.secrets.ledger import Ledger, ledger_in
from services.machine.fs.secrets.rules import Mask, SecretRules
from services.machine.fs.secrets.survey import survey

MAX_CACHED = 256
IS_SECRET = (
    "is sensitive, a secret of the owner's: you can read a masked copy, but not change, move or send it. "
    "Use a file of your own, or ask the owner, who can open it with ! in files.sensitive."
)


def gitignore_matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(patterns).match_file


@dataclass(frozen=True)
class AllowedGlob:
    """One glob of `read_allow` or `write_allow`."""

    base: str  # the real path before its first wildcard
    pattern: str  # the rest; empty if all of `base` is meant

    @classmethod
    def parse(cls, glob: str, start: str) -> AllowedGlob:
        parts = os.path.normpath(os.path.expanduser(glob)).split(os.sep)
        fixed = next((at for at, part in enumerate(parts) if re.search(r"[*?\[]", part)), len(parts))
        base = os.sep.join(parts[:fixed]) + (os.sep if fixed else "")
        pattern = "/".join(parts[fixed:])
        return cls(real_path(os.path.normpath(os.path.join(start, base))), "" if pattern == "**" else pattern)

    @cached_property
    def _matches(self) -> Callable[[str], bool]:
        return gitignore_matcher([f"/{self.pattern}"])

    def matches(self, path: str) -> bool:
        return is_within(path, self.base) and (not self.pattern or self._matches(path[len(self.base) :]))


@dataclass(frozen=True)
class PathRules:
    roots: tuple[str, ...]  # narrowed to the key's; relative paths start at the first
    may_read: bool
    may_write: bool
    read_allow: tuple[AllowedGlob, ...] = ()
    write_allow: tuple[AllowedGlob, ...] = ()  # may be read too
    everywhere: bool = False  # every path but the protected and sensitive ones
    key_roots: tuple[str, ...] = ()  # if there are any, nothing outside them is reached
    protected: tuple[str, ...] = ()  # neither read nor written; not all of them exist
    read_only: tuple[str, ...] = ()  # never written, nor is what `git_config.is_git_control` names
    sensitive: tuple[str, ...] = ()  # the owner's patterns, beside those in `secrets.names`
    allow_sensitive: bool = False
    fixed: tuple[str, ...] = ()  # the machine's roots and the key's, which are never moved or deleted
    git_dirs: tuple[str, ...] = ()  # the roots' repositories that lie in no folder called `.git`
    ledger: Ledger = field(default_factory=Ledger, compare=False)

    def root_of(self, path: str) -> str:
        """Returns the outermost root that holds it, or ""."""
        return min((root for root in self.roots if is_within(path, root)), key=len, default="")

    def is_protected(self, path: str) -> bool:
        return (fold(path) + os.sep).startswith(self._protected)

    def is_read_only(self, path: str) -> bool:
        return self.is_git_control(path) or (fold(path) + os.sep).startswith(self._read_only)

    def is_git_control(self, path: str) -> bool:
        return git_config.is_git_control(git_config.as_dot_git(path, self.git_dirs))

    def is_sensitive(self, path: str, folder: bool = False) -> bool:
        return self.secrets.is_sensitive(path, folder)

    def has_secret_name(self, path: str) -> bool:
        return self.secrets.has_secret_name(path)

    def may_be_masked(self, path: str, link: str = "") -> bool:
        return self.secrets.needs_look(path, link)

    def mask_at(
        self, path: str, link: str = "", found: os.stat_result | None = None, data: bytes | None = None
    ) -> Mask | None:
        """Returns what the key sees in place of the file, if that is a secret. `link` is a path that leads to it.

        Whoever uses the file gives its status as `found`, since a command can swap the folder above it.
        """
        mask = None
        with suppress(OSError):
            if self.may_be_masked(path, link):
                mask = self.secrets.mask_of(path, found or os.lstat(path), link, data)
        self.ledger.save()
        return mask

    def masks_below(self, folder: str) -> dict[str, Mask]:
        return survey(self.secrets, folder, self.is_protected)

    def asks_to_write(self, path: str) -> bool:
        root = self.root_of(path)
        return guarded.asks_to_write(path, "" if guarded.asks_to_write(os.path.basename(root)) else root)

    def includes(self, path: str, write: bool = False) -> bool:
        """Says whether the roots and globs take it in, before any guard is considered."""
        if self.everywhere or any(is_within(path, root) for root in self.roots):
            return True
        if self.key_roots and not any(is_within(path, root) for root in self.key_roots):
            return False
        globs = self.write_allow if write else self.write_allow + self.read_allow
        return any(each.matches(path) for each in globs)

    def refusal(self, path: str, write: bool = False, folder: bool = False, masked: bool = False) -> str:
        """Says why the path is refused, as the end of a sentence that starts with it. Returns "" if it is not.

        A secret is refused unless the caller says that it gives only the `masked` copy. Of a file with an ordinary
        name, the content is not looked at here: `access.locate` and `masks_below` do that.
        """
        if not (self.may_write if write else self.may_read):
            return f"can't be {'written' if write else 'read'} by this key on this machine. Ask the owner for access."
        if self.is_protected(path):
            return "is protected: no agent can reach it, and no setting changes that. Ask the owner to do this."
        if write and (self.is_read_only(path) or git_config.is_named_by_git(path)):
            return "is protected from writing, as git's hooks and config and Hawser's code are. Ask the owner."
        if not self.includes(path, write):
            roots = ", ".join(self.roots) or "none"
            setting = "write_allow" if write else "read_allow"
            return f"is outside the roots ({roots}). Use a path inside, or ask the owner to add it to files.{setting}."
        if self.secrets.is_hidden(path, folder):
            return "has a sensitive name, so it is refused. Ask the owner, who can change files.sensitive."
        if not (masked or folder) and self.secrets.is_suspect(os.path.basename(path)) and self.mask_at(path):
            return IS_SECRET
        return ""

    def check(
        self, path: str, write: bool = False, folder: bool = False, shown: str = "", masked: bool = False
    ) -> None:
        if why := self.refusal(path, write, folder, masked):
            raise Refused(f"{shown or self.show(path)} {why}")

    def show(self, path: str) -> str:
        """Returns the shortest spelling that a tool takes back."""
        if self.roots and is_within(path, self.roots[0]):
            path = path[len(self.roots[0]) :].lstrip(os.sep) or "."
            path = f".{os.sep}{path}" if path.startswith("~") else path
        return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")

    @cached_property
    def _protected(self) -> tuple[str, ...]:
        return tuple(fold(path) + os.sep for path in self.protected)

    @cached_property
    def _read_only(self) -> tuple[str, ...]:
        return tuple(fold(path) + os.sep for path in self.read_only)

    @cached_property
    def secrets(self) -> SecretRules:
        return SecretRules(self.sensitive, self.allow_sensitive, self.fixed or self.roots, self.ledger)


def _real(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(real_path(os.path.abspath(os.path.expanduser(path))) for path in paths))


def _both_ends(paths: list[str]) -> tuple[str, ...]:
    """Returns where each name is, and where it leads if it is a link."""
    names = (os.path.join(real_path(os.path.dirname(path)), os.path.basename(path)) for path in paths)
    return tuple(dict.fromkeys((*names, *_real(paths))))


def _has_agent_link(path: str, writable: tuple[str, ...], yolo: bool) -> bool:
    """Says whether it passes a link that an agent could have made, to give a child key a root beyond its own."""
    for prefix in (Path(path), *Path(path).parents):
        link = entry_path(str(prefix))
        if os.path.islink(link):
            holder = os.path.dirname(link)
            if any(is_within(holder, each) for each in writable) or (yolo and holder != os.path.dirname(holder)):
                return True
    return False


def plan_path_rules(files: Files, caller: Caller, home: str, yolo: bool = False) -> PathRules:
    """`home` is Hawser's."""
    roots = every_root = _real(files.roots)
    start = roots[0] if roots else os.getcwd()
    write_allow = tuple(AllowedGlob.parse(glob, start) for glob in files.write_allow)
    writable = (*every_root, *(each.base for each in write_allow))
    key_roots = _real(top for top in caller.roots if os.path.isabs(top) and not _has_agent_link(top, writable, yolo))
    if caller.roots:
        shared = [max(a, b, key=len) for a in key_roots for b in roots if overlap(a, b)]
        roots = tuple(dict.fromkeys([*shared, *(key_roots if yolo else ())]))
    has_globs = bool(key_roots) or not caller.roots
    user = os.path.expanduser("~")
    protected = [home, str(config_path()), str(redis_socket().parent)]
    protected += [os.path.join(user, os.path.normpath(name)) for name in guarded.PROTECTED_IN_HOME]
    protected += map(os.path.abspath, guarded.PROTECTED_IN_SYSTEM)
    read_only = guarded.own_code() + [os.path.join(user, os.path.normpath(name)) for name in guarded.READ_ONLY_IN_HOME]
    repositories = git_layout.repositories_of(every_root)
    tops = dict.fromkeys([*every_root, *(each.top for each in repositories)])
    read_only += [*git_config.git_controls(os.path.join(top, ".git")) for top in tops]
    read_only += [*git_config.named_by_repositories_in(root) for root in every_root]
    return PathRules(
        roots,
        may_read=files.access != "none" and "read" in caller.grants,
        may_write=files.access == "read-write" and "write" in caller.grants,
        read_allow=tuple(AllowedGlob.parse(glob, start) for glob in files.read_allow if has_globs),
        write_allow=write_allow if has_globs else (),
        everywhere=yolo and not caller.roots,
        key_roots=key_roots,
        protected=_both_ends(protected),
        read_only=_both_ends(read_only),
        sensitive=files.sensitive,
        allow_sensitive=files.allow_sensitive,
        fixed=every_root + roots,
        git_dirs=tuple(each.git_dir for each in repositories if ".git" not in Path(each.git_dir).parts),
        ledger=ledger_in(home),
    )


@dataclass
class PathRulesCache:
    settings: LiveSettings
    home: Path
    yolo: bool
    _known: dict[tuple[object, ...], PathRules] = field(default_factory=dict)

    def get(self, caller: Caller) -> PathRules:
        """Returns the same object for as long as the settings and the key's limits stay the same."""
        files = self.settings.now.files
        limits = (files, caller.roots, "read" in caller.grants, "write" in caller.grants)
        if known := self._known.get(limits):
            return known
        if len(self._known) >= MAX_CACHED:
            self._known.clear()
        path_rules = self._known[limits] = plan_path_rules(files, caller, str(self.home), self.yolo)
        return path_rules
