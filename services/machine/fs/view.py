"""Makes a path mean to a key's file tools what it means to its commands."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

from services.lib.tools import Refused
from services.machine.fs.path_rules import PathRules
from services.machine.fs.paths import absolute, ancestors, entry_path, is_within, real_path

MAX_CACHED = 256
MAX_LINKS = 8


class ShellPlace(NamedTuple):
    """Where a key's commands run."""

    folder: str  # as they name it
    tmp: str = ""  # the real path of their private temporary folder, if they have one
    tmp_names: tuple[str, ...] = ()  # where they see that folder, if not at its real path


@dataclass(frozen=True)
class View(PathRules):
    shell: ShellPlace = field(kw_only=True)

    @classmethod
    def of(cls, path_rules: PathRules, shell: ShellPlace) -> View:
        values: dict[str, Any] = {each.name: getattr(path_rules, each.name) for each in fields(path_rules) if each.init}
        values["fixed"] += (shell.tmp,) if shell.tmp else ()
        return cls(**values, shell=shell)

    def is_in_own_tmp(self, path: str) -> bool:
        return bool(self.shell.tmp) and is_within(path, self.shell.tmp)

    def is_protected(self, path: str) -> bool:
        return super().is_protected(path) and not self.is_in_own_tmp(path)

    def includes(self, path: str, write: bool = False) -> bool:
        return super().includes(path, write) or self.is_in_own_tmp(path)

    def may_be_masked(self, path: str, link: str = "") -> bool:
        return not self.is_in_own_tmp(path) and super().may_be_masked(path, link)

    def show(self, path: str) -> str:
        if self.shell.tmp_names and self.is_in_own_tmp(path):
            path = self.shell.tmp_names[0] + path[len(self.shell.tmp) :]
        elif self.roots and is_within(path, self.roots[0]) and self._other_checkout(path):
            return os.path.join(self.roots[0], super().show(path))
        return super().show(path)

    def named(self, typed: str, follow: bool) -> str:
        """Returns the absolute path on the disk. Refuses a relative one that the shell would take elsewhere."""
        path = absolute(typed, self.roots[0] if self.roots else os.path.expanduser("~"))
        if self._is_shell_elsewhere and not (os.path.isabs(typed) or typed.replace(os.sep, "/").split("/")[0] == "~"):
            self._require_shells_checkout(typed, os.path.normpath(path))
        return self.on_disk(path, follow)

    def _require_shells_checkout(self, typed: str, here: str) -> None:
        if checkout := self._other_checkout(here):
            there = os.path.join(self.roots[0], self.show(os.path.normpath(os.path.join(checkout, typed))))
            raise Refused(
                f"{typed} could be {here}, since relative paths start at the first root, or {there}, since your "
                "shell is in that checkout. Give the whole path of the one that you mean."
            )

    def on_disk(self, path: str, follow: bool = True) -> str:
        """Returns where a command finds this absolute path. Without `follow`, a link at its end is itself meant."""
        if path.startswith(self._root_prefixes) and ".." not in path:
            return path
        for _ in range(MAX_LINKS):
            inside = self._in_tmp(path)
            if not inside:
                break
            if not os.path.isdir(self.shell.tmp):  # No command has run yet.
                os.makedirs(self.shell.tmp, 0o700, exist_ok=True)
            # A link on the way may lead to /tmp again, and means the key's own there too.
            path = real_path(inside) if follow else entry_path(inside)
            if not self._in_tmp(path):
                return inside
        return path

    def mounted_in(self, folder: str) -> set[str]:
        """Returns the names in this place of the private folder that a sandbox gives to the machine's own folders."""
        globs = (each.base for each in self.read_allow + self.write_allow)
        repositories = (*self.git_dirs, *self.read_only)
        paths = (*self.fixed, *globs, *repositories, *self.protected, os.path.expanduser("~"))
        return {path[len(folder) + 1 :].split("/")[0] for path in paths if path.startswith(f"{folder}/")}

    def _in_tmp(self, path: str) -> str:
        """Returns the path in the private folder, or "" if a command would not find it there."""
        top = next((name for name in self.shell.tmp_names if is_within(path, name)), "")
        if not top:
            return ""
        path = os.path.normpath(path)
        name = path[len(top) + 1 :].split("/")[0]
        is_machines = not self.everywhere and PathRules.includes(self, path)
        if not is_within(path, top) or is_machines or name in self.mounted_in(top):
            return ""
        return self.shell.tmp + path[len(top) :]

    def _other_checkout(self, path: str) -> str:
        """Returns the checkout that the shell is in, if the path lies outside it."""
        if not self._is_shell_elsewhere:
            return ""
        folder = self._shell_folder
        top = max((each for each in self.fixed if is_within(folder, each)), key=len, default="")
        if not top or not os.path.isdir(folder):
            return ""
        below = (each for each in ancestors(folder) if is_within(each, top))
        checkout = next((each for each in below if os.path.lexists(os.path.join(each, ".git"))), top)
        return "" if checkout == self.shell.tmp or is_within(path, checkout) else checkout

    @cached_property
    def _root_prefixes(self) -> tuple[str, ...]:
        return tuple(os.path.join(root, "") for root in self.roots)

    @cached_property
    def _is_shell_elsewhere(self) -> bool:
        return bool(self.roots) and self.shell.folder != self.roots[0]

    @cached_property
    def _shell_folder(self) -> str:
        return real_path(self.on_disk(self.shell.folder))


@dataclass
class Views:
    shell_of: Callable[[str, PathRules], ShellPlace | None] = lambda key, path_rules: None
    """The shell tools set this."""
    _known: dict[str, tuple[PathRules, View]] = field(default_factory=dict)

    def get(self, key: str, path_rules: PathRules) -> PathRules:
        shell = self.shell_of(key, path_rules)
        if not shell:
            return path_rules
        known = self._known.get(key)
        if not known or known[0] is not path_rules or known[1].shell != shell:
            if len(self._known) >= MAX_CACHED:
                self._known.clear()
            known = self._known[key] = path_rules, View.of(path_rules, shell)
        return known[1]
