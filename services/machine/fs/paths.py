"""Resolves a path as somebody typed it to the one that it really means."""

import ntpath
import os
import re
import sys
import unicodedata
from collections.abc import Collection, Iterator

from services.lib.runtime.text import visible
from services.lib.tools import Invalid
from services.machine.fs.platforms import existing_path

MAX_PATH = 4096
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]+://")
_DRIVE = re.compile(r"[A-Za-z]:[\\/]")


def is_within(path: str, folder: str) -> bool:
    return path.startswith(folder) and (path[len(folder) : len(folder) + 1] in ("", os.sep) or folder[-1] == os.sep)


def overlap(a: str, b: str) -> bool:
    return is_within(a, b) or is_within(b, a)


def ancestors(path: str) -> Iterator[str]:
    """Yields the path, and then each folder above it."""
    below = None
    while path != below:
        yield path
        below, path = path, os.path.dirname(path)


def is_among(path: str, paths: Collection[str]) -> bool:
    """Says whether it, or a folder above it, is one of them."""
    return bool(paths) and any(each in paths for each in ancestors(path))


def split(path: str) -> tuple[str, str]:
    """Does what `os.path.split` does for a real path, at a fifth of its cost."""
    folder, _, name = path.rpartition(os.sep)
    return (folder, name) if len(folder) > 2 else os.path.split(path)


def on_one_line(name: str) -> str:
    return visible(os.fsencode(name).decode(errors="backslashreplace")).replace("\n", "\\n")


def is_reserved_on_windows(path: str) -> bool:
    """Windows reads `.env.`, `.env::$DATA` and `NUL` as something else than they say. No name there has a wildcard."""
    return ntpath.isreserved(path)


def absolute(typed: str, start: str) -> str:
    """`~` is the user's home; `~draft.txt` is a name like any other."""
    if not typed or len(typed) > MAX_PATH or "\0" in typed:
        raise Invalid(f"A path has 1 to {MAX_PATH} characters, none of them NUL. Use '.' for the root.")
    if _URL.match(typed) or (_DRIVE.match(typed) and not os.path.isabs(typed)):
        raise Invalid(f"{typed} is a URL, or a path of another system. Give a path on this machine; see get_status.")
    if typed == "~" or typed.startswith(("~/", f"~{os.sep}")):
        typed = os.path.expanduser(typed)
    if sys.platform == "win32" and is_reserved_on_windows(typed):
        raise Invalid(f"{typed} is not a plain file name on this system. Choose another.")
    return os.path.join(start, typed)


def real_path(path: str) -> str:
    """Returns an absolute path with every link followed, spelled as on the disk as far as it exists."""
    try:
        return existing_path(path)
    except OSError:
        pass
    # A name that is found under another spelling may itself be a link, so each one is followed again.
    drive, rest = os.path.splitdrive(os.path.realpath(path))
    real = drive + os.sep
    names = [name for name in rest.split(os.sep) if name]
    for at, name in enumerate(names):
        step = os.path.join(real, spelled_on_disk(real, name))
        try:
            real = existing_path(step)
        except OSError:
            return os.path.join(step, *names[at + 1 :])
    return real


def entry_path(path: str) -> str:
    """Works like `real_path`, but a link at the end is itself meant."""
    parent, name = os.path.split(path.rstrip("/" + os.sep) or path)
    if name in ("", ".", ".."):
        return real_path(path)
    parent = real_path(parent)
    entry = os.path.join(parent, spelled_on_disk(parent, name))
    return entry if os.path.islink(entry) else real_path(entry)


def spelled_on_disk(folder: str, name: str) -> str:
    """An accent is one code point or two, and macOS and its archives keep the two. The exact spelling wins.

    A name that listings spell out, such as one that is not UTF-8, is found as it was listed.
    """
    if (name.isascii() and "\\" not in name) or os.path.lexists(os.path.join(folder, name)):
        return name
    try:
        names = os.listdir(folder)
    except OSError:
        return name
    wanted = unicodedata.normalize("NFC", name)
    same = [each for each in names if unicodedata.normalize("NFC", each) == wanted or on_one_line(each) == name]
    return same[0] if len(same) == 1 else name
