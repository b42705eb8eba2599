"""From a path as somebody typed it to the one that it really means."""

import os
import re
import unicodedata
from collections.abc import Collection

from services.lib.runtime.text import visible
from services.lib.tools import Invalid
from services.machine.fs.platforms import existing_path, is_plain_name

MAX_PATH = 4096
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]+://")
_DRIVE = re.compile(r"[A-Za-z]:[\\/]")


def is_within(path: str, folder: str) -> bool:
    return path.startswith(folder) and (path[len(folder) : len(folder) + 1] in ("", os.sep) or folder[-1] == os.sep)


def is_among(path: str, paths: Collection[str]) -> bool:
    """Whether it, or a folder above it, is one of them."""
    while paths and path not in paths:
        if path == (path := os.path.dirname(path)):
            return False
    return bool(paths)


def split(path: str) -> tuple[str, str]:
    """`os.path.split` for a real path, at a fifth of its cost."""
    folder, _, name = path.rpartition(os.sep)
    return (folder, name) if len(folder) > 2 else os.path.split(path)


def on_one_line(name: str) -> str:
    return visible(os.fsencode(name).decode(errors="backslashreplace")).replace("\n", "\\n")


def absolute(typed: str, start: str) -> str:
    """`~` is the user's home; `~draft.txt` is a name like any other."""
    if not typed or len(typed) > MAX_PATH or "\0" in typed:
        raise Invalid(f"A path has 1 to {MAX_PATH} characters, none of them NUL. Use '.' for the root.")
    if _URL.match(typed) or (_DRIVE.match(typed) and not os.path.isabs(typed)):
        raise Invalid(f"{typed} is a URL, or a path of another system. Give a path on this machine; see get_status.")
    if typed == "~" or typed.startswith(("~/", f"~{os.sep}")):
        typed = os.path.expanduser(typed)
    if not all(map(is_plain_name, os.path.splitdrive(typed)[1].replace(os.sep, "/").split("/"))):
        raise Invalid(f"{typed} is not a plain file name on this system. Choose another.")
    return os.path.join(start, typed)


def real_path(path: str) -> str:
    """An absolute path with every link followed, spelled as on the disk as far as it exists."""
    try:
        return existing_path(path)
    except OSError:
        pass
    # A name that is found under another spelling may itself be a link, so each one is followed again.
    real, *names = _parts(os.path.realpath(path))
    for at, name in enumerate(names):
        step = os.path.join(real, spelled_on_disk(real, name))
        try:
            real = existing_path(step)
        except OSError:
            return os.path.join(step, *names[at + 1 :])
    return real


def entry_path(path: str) -> str:
    """Like `real_path`, but a link at the end is itself meant."""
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
        wanted = unicodedata.normalize("NFC", name)
        same = [
            each
            for each in os.listdir(folder)
            if unicodedata.normalize("NFC", each) == wanted or on_one_line(each) == name
        ]
    except OSError:
        return name
    return same[0] if len(same) == 1 else name


def _parts(path: str) -> list[str]:
    drive, rest = os.path.splitdrive(path)
    return [drive + os.sep, *filter(None, rest.split(os.sep))]
