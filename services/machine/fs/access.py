"""Finds and opens what an agent names, under its key's rules."""

import os
import stat
from itertools import islice
from typing import BinaryIO

from services.lib.tools import Invalid, NotFound, Refused
from services.lib.tools.coerce_arguments import suggest
from services.machine.fs.errors import explain, require_file
from services.machine.fs.path_rules import IS_SECRET, PathRules
from services.machine.fs.paths import absolute, entry_path, is_within, real_path
from services.machine.fs.platforms import is_too_long, open_exactly
from services.machine.fs.view import View

MAX_SUGGESTED_FROM = 500


def named_path(path_rules: PathRules, typed: str, follow: bool = False) -> str:
    if isinstance(path_rules, View):
        return path_rules.named(typed, follow)
    return absolute(typed, path_rules.roots[0] if path_rules.roots else os.path.expanduser("~"))


def locate(path_rules: PathRules, typed: str, write: bool = False, follow: bool = True, masked: bool = False) -> str:
    """Returns the real path, if the key may use it. It need not exist. Without `follow`, a link itself is meant.

    With `masked` it may be a secret, and the caller must give out only its masked copy.
    """
    named = named_path(path_rules, typed, follow)
    real = real_path(named) if follow else entry_path(named)
    if path_rules.refusal(real, write, masked=masked):  # Only then does it matter whether it is a folder.
        path_rules.check(real, write, os.path.isdir(real), typed, masked)
    if write and any(map(is_too_long, real.split(os.sep))):  # Before any folder is made for it.
        raise Invalid(f"A name in {typed} is longer than the system allows. Use a shorter name.")
    # A link called `.env` marks what it leads to as a secret, and one called `.git` as git's own.
    if named != real:
        named = os.path.normpath(named)
        if path_rules.secrets.is_hidden(named) and not os.path.isdir(real):
            raise Refused(f"{typed} has a sensitive name. Ask the owner, who can change files.sensitive.")
        if write and path_rules.is_read_only(named):
            path_rules.check(named, write, shown=typed)
    if not masked and _is_secret(path_rules, real, named):
        raise Refused(f"{typed} {IS_SECRET}")
    if write and (os.path.basename(real) == ".gitignore" or f"{os.sep}.git{os.sep}" in real):
        # What git ignores and what it has committed decide what is a secret, so the secrets are noted first.
        repository, in_git, _ = real.partition(f"{os.sep}.git{os.sep}")
        path_rules.masks_below(repository if in_git else os.path.dirname(real))
    return real


def _is_secret(path_rules: PathRules, real: str, named: str) -> bool:
    """A link called `.env` stays too, since it is what marks its target as a secret."""
    target = real_path(real) if path_rules.is_sensitive(real) else real
    return bool(path_rules.mask_at(target, named))


def locate_to_browse(path_rules: PathRules, typed: str) -> str:
    """Also accepts a secret, and a folder of which a glob allows only some files. The caller must check each entry."""
    real = real_path(named_path(path_rules, typed, follow=True))
    real = (
        real if leads_to_allowed(path_rules, real) and os.path.isdir(real) else locate(path_rules, typed, masked=True)
    )
    if not os.path.lexists(real):
        raise missing(path_rules, real, typed)
    return real


def leads_to_allowed(path_rules: PathRules, folder: str) -> bool:
    if not path_rules.may_read or path_rules.key_roots:
        return False
    if path_rules.is_protected(folder) or path_rules.is_sensitive(folder, folder=True):
        return False
    return any(is_within(folder, each.base) for each in path_rules.read_allow + path_rules.write_allow)


def asks_first(path_rules: PathRules, typed: str, real: str) -> bool:
    return path_rules.asks_to_write(real) or path_rules.asks_to_write(os.path.normpath(named_path(path_rules, typed)))


def open_file(real: str, shown: str, buffering: int = -1) -> BinaryIO:
    """Opens a regular file for reading. A pipe or a device is not even opened."""
    require_file(os.lstat(real).st_mode, shown)
    descriptor = open_exactly(real)
    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISREG(mode):
        os.close(descriptor)
        require_file(mode, shown)
    return open(descriptor, "rb", buffering)


def open_checked(path_rules: PathRules, typed: str, masked: bool = False) -> tuple[BinaryIO, str]:
    """Opens a regular file that the key may read, and also returns its real path."""
    real = locate(path_rules, typed, masked=masked)
    try:
        file = open_file(real, typed, buffering=0)
    except FileNotFoundError:
        raise missing(path_rules, real, typed) from None
    except OSError as error:
        raise explain(error, typed) from error
    if not masked and path_rules.mask_at(real, named_path(path_rules, typed), os.fstat(file.fileno())):
        file.close()
        raise Refused(f"{typed} {IS_SECRET}")
    return file, real


def missing(path_rules: PathRules, real: str, typed: str) -> NotFound:
    folder, name = os.path.split(real)
    try:
        with os.scandir(folder) as entries:
            near = list(islice(entries, MAX_SUGGESTED_FROM))
    except OSError:
        near = []
    names = {entry.name.lower(): entry.name for entry in near if not path_rules.refusal(entry.path, masked=True)}
    hint = suggest(name, names)
    hint = next((f" Did you mean {true!r}?" for lower, true in names.items() if f" {lower!r}?" in hint), "")
    return NotFound(f"{typed} does not exist.{hint or ' Find it with list_files or search_files.'}")
