"""A checkpoint holds all but what git ignores in build, package and cache folders."""

import os
import re
from collections.abc import Callable, Collection
from enum import IntEnum

from services.machine.fs import ignores
from services.machine.fs.paths import ancestors

CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".coverage", ".DS_Store"}
"""These are left out even where git would not ignore them."""
REBUILT = {
    *("node_modules", "bower_components", ".pnpm-store", ".venv", "venv", ".tox", ".nox", ".eggs", "Pods"),
    *("dist", "build", "target", "out", "obj", ".build", "_build", ".gradle", "DerivedData", "CMakeFiles"),
    *("dist-newstyle", ".stack-work", ".dart_tool", "zig-out", ".zig-cache", "htmlcov", "coverage"),
    *(".next", ".nuxt", ".svelte-kit", ".angular", ".turbo", ".parcel-cache", ".vite", ".cache", ".nyc_output"),
}
MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")
"""A folder that holds one of these is a cache or a virtual environment, whatever its name."""
_TEMPORARY = re.compile(r"\.hawser-[0-9a-f]{12}\.tmp")
_TEMPORARY_IN_GIT = re.compile(r".*\.lock|tmp_(obj|pack|idx|rev)_.*|gc\.pid")


class Rank(IntEnum):
    """Each rank that is kept has its own room in the store, so that ignored data can't crowd out the project."""

    PROJECT = 0
    GIT = 1
    IGNORED = 2
    LEFT_OUT = 3


class Scope:
    def __init__(self, root: str, is_protected: Callable[[str], bool]) -> None:
        self._root = root
        self._is_protected = is_protected
        self._rules: dict[str, ignores.Rules] = {}
        self._tracked: dict[str, set[str]] = {}  # by repository
        self._ignored: set[str] = set()  # These three sets hold folders.
        self._rebuilt: set[str] = set()
        self._in_git: set[str] = set()

    def enter(self, folder: str, names: Collection[str]) -> None:
        """Reads the rules of a folder that has these entries. Those above it must have been entered."""
        self._unmark(folder)
        parent, name = os.path.split(folder)
        is_repository = ".git" in names
        if folder == self._root:
            above = () if is_repository else self._outer_rules()
        elif parent in self._in_git or name.lower() == ".git":
            self._in_git.add(folder)
            return
        else:
            above = self._rules.get(parent, ())
            is_ignored = self._matches(parent, folder, name, True)
            if is_ignored:
                self._ignored.add(folder)
            is_marked = any(each in names for each in MARKERS)
            if is_marked or parent in self._rebuilt or (is_ignored and self._is_rebuilt(parent, name)):
                self._rebuilt.add(folder)
        self._rules[folder] = ignores.rules_in(folder, above)
        if is_repository:
            self.read_index(folder)

    def leave(self, folder: str) -> None:
        self._rules.pop(folder, None)
        self._tracked.pop(folder, None)
        self._unmark(folder)

    def _unmark(self, folder: str) -> None:
        for folders in (self._ignored, self._rebuilt, self._in_git):
            folders.discard(folder)

    def read_index(self, repository: str) -> set[str]:
        """Returns the paths that were not tracked before."""
        before = self._tracked.get(repository, set())
        self._tracked[repository] = ignores.tracked_in(repository)
        return self._tracked[repository] - before

    def is_off_limits(self, parent: str, path: str, name: str) -> bool:
        if parent in self._in_git and _TEMPORARY_IN_GIT.fullmatch(name):
            return True
        return self._is_protected(path) or bool(_TEMPORARY.fullmatch(name))

    def rank(self, parent: str, path: str, name: str, is_folder: bool) -> Rank:
        if parent in self._in_git or name.lower() == ".git":
            return Rank.GIT
        if not self._matches(parent, path, name, is_folder):
            return Rank.PROJECT
        for repository, tracked in self._tracked.items():
            if path in tracked:
                return Rank.IGNORED if repository in self._ignored else Rank.PROJECT
        is_rebuilt = self._is_rebuilt(parent, name) if is_folder else name in CACHES or parent in self._rebuilt
        return Rank.LEFT_OUT if is_rebuilt else Rank.IGNORED

    def _is_rebuilt(self, parent: str, name: str) -> bool:
        return parent in self._rebuilt or name in REBUILT or name in CACHES or name.endswith(".egg-info")

    def _matches(self, parent: str, path: str, name: str, is_folder: bool) -> bool:
        if name in CACHES or parent in self._ignored:
            return True
        rules = self._rules[parent]
        return bool(rules) and ignores.matches(rules, path, is_folder)

    def _outer_rules(self) -> ignores.Rules:
        """Returns the rules of a repository of which the root is a part."""
        top = next((each for each in ancestors(self._root) if os.path.lexists(os.path.join(each, ".git"))), "")
        if not top:
            return ()
        self.read_index(top)
        if self._root not in self._tracked[top] or ignores.is_ignored(top, self._root, True):
            return ()
        return ignores.rules_from(top, os.path.dirname(self._root))
