"""A checkpoint holds what git would not ignore, less git's own data and mere caches."""

import os
import re
from collections.abc import Callable

from services.machine.fs import ignores
from services.machine.fs.guarded import fold
from services.machine.fs.paths import ancestors, split

CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".coverage", ".DS_Store")
_TEMPORARY = re.compile(r"\.hawser-[0-9a-f]{12}\.tmp")


class Scope:
    def __init__(self, root: str, is_protected: Callable[[str], bool]) -> None:
        self._root = root
        self._is_protected = is_protected
        self._rules: dict[str, ignores.Rules] = {}
        self._tracked: dict[str, set[str]] = {}  # by repository
        self._ignored_folders: set[str] = set()  # These are entered for the tracked files in them.

    def enter(self, folder: str, is_repository: bool) -> None:
        """Reads the folder's rules. Those above it must have been entered."""
        if folder == self._root:
            above = () if is_repository else self._outer_rules()
        else:
            above = self._rules.get(os.path.dirname(folder), ())
        self._rules[folder] = ignores.rules_in(folder, above)
        self._ignored_folders.discard(folder)
        if folder != self._root and self._matches(folder, True):
            self._ignored_folders.add(folder)
        if is_repository:
            self.read_index(folder)

    def leave(self, folder: str) -> None:
        self._rules.pop(folder, None)
        self._tracked.pop(folder, None)
        self._ignored_folders.discard(folder)

    def read_index(self, repository: str) -> set[str]:
        """Returns the paths that were not tracked before."""
        before = self._tracked.get(repository, set())
        self._tracked[repository] = ignores.tracked_in(repository)
        return self._tracked[repository] - before

    def is_off_limits(self, path: str, name: str) -> bool:
        return fold(name) == ".git" or self._is_protected(path) or bool(_TEMPORARY.fullmatch(name))

    def is_ignored(self, path: str, folder: bool) -> bool:
        return self._matches(path, folder) and not any(path in tracked for tracked in self._tracked.values())

    def _matches(self, path: str, folder: bool) -> bool:
        parent, name = split(path)
        return name in CACHES or parent in self._ignored_folders or ignores.matches(self._rules[parent], path, folder)

    def _outer_rules(self) -> ignores.Rules:
        """Returns the rules of a repository of which the root is a part."""
        top = next((each for each in ancestors(self._root) if os.path.lexists(os.path.join(each, ".git"))), "")
        if not top:
            return ()
        self.read_index(top)
        if self._root not in self._tracked[top] or ignores.is_ignored(top, self._root, True):
            return ()
        return ignores.rules_from(top, os.path.dirname(self._root))
