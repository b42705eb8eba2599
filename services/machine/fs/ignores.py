"""Finds what git would ignore without running git, whose config can name programs."""

import os
import re
import stat
import struct
from contextlib import suppress
from typing import NamedTuple

from services.machine.fs.paths import real_path
from services.machine.fs.platforms import open_reader

MAX_RULES_BYTES = 1 << 20
MAX_INDEX_BYTES = 128 << 20
_GIT_OBJECT = re.compile(r"/\.git/(.+/)?objects/(pack/pack-|(\w\w/){1,2})[0-9a-f]{38,64}(\.pack|\.idx)?$")


class _Layer(NamedTuple):
    skip: int  # This is the length of its folder's path
    rules: list[tuple[re.Pattern[str], bool]]  # The last line comes first. False marks a `!` rule.
    any_name: re.Pattern[str]  # These two tell quickly that no rule fits, which is the usual case.
    any_path: re.Pattern[str]


type Rules = tuple[_Layer, ...]  # The innermost file comes first.


def _read(path: str, limit: int) -> bytes:
    with suppress(OSError), open_reader(path) as file:
        found = os.fstat(file.fileno())
        if stat.S_ISREG(found.st_mode) and found.st_size <= limit:
            return file.read(found.st_size)
    return b""


def _layer(folder: str, file: str) -> Rules:
    data = _read(file, MAX_RULES_BYTES)
    if not data:
        return ()
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    rules = []
    of_names, of_paths = ["(?!)"], ["(?!)"]
    for line in reversed(data.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n").split("\n")):
        with suppress(ValueError, re.error):  # Git skips a line that it can't read, too.
            source, ignores = GitIgnoreSpecPattern.pattern_to_regex(re.sub(r"/\*\*$", "/**/*", line))
            # More wildcards than anybody writes can make one match take hours.
            if isinstance(source, str) and ignores is not None and line.count("*") <= 8:
                # Walks stop at an ignored folder, so a rule speaks of the entry itself and not of what is below.
                # pathspec has no public way to say so, which is why its version is pinned.
                source = source.replace("(?P<ps_d>/)", "/$")
                rules.append((re.compile(source), ignores))
                sources = of_paths if "/" in line.rstrip("/") or "**" in line else of_names
                sources.append(source if source.startswith("^") else f"(?s:.*){source}")
    any_name, any_path = (re.compile("|".join(sources)) for sources in (of_names, of_paths))
    return (_Layer(len(folder.rstrip(os.sep)) + 1, rules, any_name, any_path),)


def rules_in(folder: str, above: Rules = ()) -> Rules:
    """A repository of its own starts afresh."""
    git = os.path.join(folder, ".git")
    if os.path.lexists(git):
        above = _layer(folder, os.path.join(git, "info", "exclude"))
    return _layer(folder, os.path.join(folder, ".gitignore")) + above


def rules_from(root: str, folder: str) -> Rules:
    """Returns the rules in force in `folder`, from `root` down."""
    parent = os.path.dirname(folder)
    return rules_in(folder, () if folder in (root, parent) else rules_from(root, parent))


def matches(rules: Rules, path: str, folder: bool) -> bool:
    path = f"{path}/" if folder else path
    name = path[path.rfind(os.sep, 0, -1) + 1 :]
    for layer in rules:
        relative = path[layer.skip :].replace(os.sep, "/")
        if not (layer.any_name.match(name) or layer.any_path.match(relative)):
            continue
        for pattern, ignores in layer.rules:
            if pattern.search(relative):
                return ignores
    return False


def is_ignored(root: str, path: str, folder: bool) -> bool:
    """Says whether a rule names it, or a folder between `root` and it."""
    parent = os.path.dirname(path)
    if path in (root, parent):
        return False
    return is_ignored(root, parent, True) or matches(rules_from(root, parent), path, folder)


def is_in_git(path: str) -> bool:
    """Says whether it is a `.git`, or lies in one."""
    return f"{os.sep}.git{os.sep}" in path.lower() + os.sep


def is_git_object(path: str) -> bool:
    """Says whether git names it after its content, and so never writes it in place."""
    return bool(_GIT_OBJECT.search(path.replace(os.sep, "/")))


def git_folder(folder: str) -> str:
    """Returns where the repository that starts here keeps its index."""
    git = os.path.join(folder, ".git")
    pointer = os.fsdecode(_read(git, 4096)).removeprefix("gitdir:").strip()
    return real_path(os.path.join(folder, pointer)) if pointer and "\0" not in pointer else git


def tracked_in(folder: str) -> set[str]:
    """Returns the files in a repository's index, which git never ignores, and the folders above them."""
    data = _read(os.path.join(git_folder(folder), "index"), MAX_INDEX_BYTES)
    tracked = set()
    with suppress(ValueError, IndexError, struct.error):
        for name, _ in _index_entries(data):
            path = os.path.join(folder, os.fsdecode(name).replace("/", os.sep))
            while len(path) > len(folder) and path not in tracked:
                tracked.add(path)
                path = os.path.dirname(path)
    return tracked


def stages_the_same(index: bytes, other: bytes) -> bool:
    """Says whether two indexes differ only in the times and sizes that git notes to be quick."""
    with suppress(ValueError, IndexError, struct.error):
        return _index_entries(index) == _index_entries(other)
    return False


def _index_entries(data: bytes) -> list[tuple[bytes, bytes]]:
    """Returns each name, with its mode, object and flags. It reads versions 2 to 4 of gitformat-index, with SHA-1."""
    _, version, count = struct.unpack_from(">4sII", data)
    entries = []
    name = b""
    at = 12
    for _ in range(count):
        start = at + (64 if data[at + 60] & 0x40 else 62)
        staged = data[at + 24 : at + 28] + data[at + 40 : start]
        if version == 4:  # A name is the one before, less so many bytes, plus the rest.
            dropped = data[start] & 0x7F
            while data[start] & 0x80 and dropped < len(name):
                start += 1
                dropped = (dropped + 1) << 7 | data[start] & 0x7F
            end = data.index(0, start + 1)
            name = (name[: len(name) - dropped] + data[start + 1 : end])[:4096]
            at = end + 1
        else:
            end = data.index(0, start)
            name = data[start:end][:4096]
            at += (end - at + 8) // 8 * 8
        entries.append((name, staged))
    return entries
