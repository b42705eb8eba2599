"""Finds the secrets in a folder. Once seen they are in the ledger, and stay secrets whatever happens around them."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from services.machine.fs.guarded import fold
from services.machine.fs.paths import is_within, real_path
from services.machine.fs.secrets import names
from services.machine.fs.secrets.repository import Repository
from services.machine.fs.secrets.rules import Mask, SecretRules, ignored_in

MAX_CHECKED_PER_FOLDER = 200
"""A folder with more ignored files than this holds data, not settings."""


class Judgement(NamedTuple):
    path: str
    stat: os.stat_result
    mask: Mask | None


def suspects_among(rules: SecretRules, folder: str, entries: Iterable[os.DirEntry[str]]) -> list[str]:
    """Returns the entries of one folder that need a look."""
    paths = {entry.path: entry.name for entry in entries if not entry.is_dir(follow_symlinks=False)}
    if rules.is_in_package(folder):
        return [path for path, name in paths.items() if name in rules.ledger.names]
    named = [path for path, name in paths.items() if rules.is_suspect(name)]
    not_logs = (path for path in paths if not path.endswith(".log"))
    ignored = list(filter(ignored_in(folder), not_logs)) if rules.checks_content_in(folder) else []
    return named + ignored if len(ignored) <= MAX_CHECKED_PER_FOLDER else named


def judge(rules: SecretRules, path: str, found: os.stat_result, by_agent: bool = False) -> Judgement:
    """A link called `.env` makes a secret of the file that it leads to."""
    if not (stat.S_ISLNK(found.st_mode) and names.is_sensitive_name(fold(os.path.basename(path)))):
        return Judgement(path, found, rules.mask_of(path, found, by_agent=by_agent))
    real = real_path(path)
    found = os.lstat(real)
    # An agent's own link to a file that it may read says nothing about that file.
    by_agent = by_agent and any(is_within(real, root) for root in rules.roots) and not rules.mask_of(real, found)
    return Judgement(real, found, rules.mask_of(real, found, path, by_agent=by_agent))


def survey(rules: SecretRules, top: str, is_protected: Callable[[str], bool]) -> dict[str, Mask]:
    """Returns each masked file below `top`, but for those that packages bring."""
    masks: dict[str, Mask] = {}
    repositories = []
    for folder, entries in _walk(top, is_protected) if not rules.allow_all else ():
        if any(entry.name == ".git" for entry in entries) and (repository := Repository.holding(folder, rules.roots)):
            rules.withhold_stashed(repository)
            repositories.append(repository)
        for path in suspects_among(rules, folder, entries):
            with suppress(OSError):
                real, _, mask = judge(rules, path, os.lstat(path))
                masks |= {real: mask} if mask else {}
    for repository in repositories:
        rules.withheld_packs(repository)
    rules.ledger.save()
    return masks


def _walk(top: str, is_protected: Callable[[str], bool]) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    ahead = [top]
    while ahead:
        folder = ahead.pop()
        with suppress(OSError):
            with os.scandir(folder) as listing:
                entries = list(listing)
            yield folder, entries
            inner = (entry for entry in entries if entry.is_dir(follow_symlinks=False))
            skipped = (".git", *names.PACKAGE_FOLDERS)
            ahead += [entry.path for entry in inner if entry.name not in skipped and not is_protected(entry.path)]
