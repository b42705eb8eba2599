"""Finds on the disk what a command's operands name, as that command would in its sandbox."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase

from services.machine.fs.loss import Loss
from services.machine.fs.paths import entry_path, is_within, real_path
from services.machine.fs.view import View
from services.machine.policy.programs import is_listed
from services.machine.policy.syntax import HOLE

_IN_ENVIRONMENT = (
    "bin",
    "etc",
    "include",
    "lib",
    "lib64",
    "share",
    "pyvenv.cfg",
    ".gitignore",
    ".lock",
    "CACHEDIR.TAG",
)
"""Installers make these in a virtual environment. A project may lie beside them, as after `python -m venv .`."""


class Unknown(Exception):
    """What the line would discard can't be told."""


def entry_named(view: View, folder: str, word: str) -> str:
    """Returns the real path. `folder` is as the command names it."""
    names = [name for name in word.split("/") if name not in ("", ".")]
    climbs = next((at for at, name in enumerate(names) if name != ".."), len(names))
    if not word or HOLE in word or word[0] == "~" or ".." in names[climbs:]:
        raise Unknown
    if climbs and (word[0] == "/" or real_path(folder) != folder):
        raise Unknown
    path = os.path.normpath(os.path.join(folder, word))
    follow = word.endswith(("/", "/."))
    real = (real_path if follow else entry_path)(view.on_disk(path, follow))
    if view.refusal(real, write=True, folder=os.path.isdir(real)):
        raise Unknown
    return real


def entries_named(view: View, folder: str, word: str) -> list[str]:
    """A pattern may have been quoted, and may match hidden names, so this is all that it could mean."""
    above, _, name = word.rstrip("/").rpartition("/")
    if "[" in word or "**" in word or "*" in above or "?" in above:
        raise Unknown
    entries = [entry_named(view, folder, word)]
    if "*" in name or "?" in name:
        parent = os.path.normpath(os.path.join(folder, above or ("/" if word[0] == "/" else ".")))
        real = entry_named(view, parent, "./")
        names = {*(os.listdir(real) if os.path.isdir(real) else ())}
        if real == view.shell.tmp:
            names.update(*map(view.mounted_in, view.shell.tmp_names))
        slash = "/" if word.endswith("/") else ""
        entries += [entry_named(view, parent, f"./{each}{slash}") for each in names if fnmatchcase(each, name)]
    return entries


def losses_below(view: View, real: str) -> Iterator[Loss]:
    """Yields the entry and all in it, but for the key's own /tmp, caches and packages."""
    if any(is_within(root, real) for root in view.fixed):
        raise Unknown
    waiting = [real] if os.path.lexists(real) and not view.is_in_own_tmp(real) else []
    while waiting:
        path = waiting.pop()
        yield Loss(path)
        if os.path.isdir(path) and not os.path.islink(path):
            skipped = _IN_ENVIRONMENT if os.path.isfile(os.path.join(path, "pyvenv.cfg")) else ()
            with os.scandir(path) as listing:
                entries = (each for each in listing if each.name not in skipped)
                waiting += [each.path for each in entries if not (each.is_dir() and is_cache(each.path))]


def is_cache(path: str) -> bool:
    return is_listed(os.path.basename(path), "caches")
