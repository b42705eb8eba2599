"""Reads the files in which git keeps its refs and its index. This module does no I/O."""

import hashlib
import os
import re
import struct
from typing import Literal, NamedTuple

type Role = Literal["object", "ref", "log", "head", "index", "operation", "scratch", "setting"]

_OWN_NAMES = re.compile(r"objects|refs|logs|hooks|info|lfs|modules|worktrees|index|config|packed-refs|[A-Z_]+")
_WORKTREE = re.compile(r"worktrees/[^/]+/")
_ROLES: dict[Role, re.Pattern[str]] = {
    "scratch": re.compile(
        r".*\.lock|(ORIG|FETCH)_HEAD|\w+_EDITMSG|AUTO_MERGE|gc\.\w+|info/refs|rr-cache.*|lfs/tmp.*"
        r"|objects/(info/(?!alternates).*|pack/multi-pack-index.*|(.*/)?\.?tmp[_-].*)"
    ),
    "object": re.compile(r"(objects|lfs)(?!/info/alternates)(/.*)?|sharedindex\..*|shallow|refs|refs/(heads|tags)"),
    "ref": re.compile(r"refs/.*|packed-refs|reftable(/.*)?"),
    "log": re.compile(r"logs(/.*)?"),
    "head": re.compile(r"HEAD"),
    "index": re.compile(r"index"),
    "operation": re.compile(r"[A-Z_]+|(rebase-merge|rebase-apply|sequencer)(/.*)?"),
}
_ADDS_COMMITS = re.compile(rb"(commit( \((initial|merge)\))?|cherry-pick|revert|am):|.*: (Fast-forward|Merge made by)")
_LOG_LINE = re.compile(rb"^([0-9a-f]{40,64}) ([0-9a-f]{40,64}) [^\t\n]*\t?(.*)$", re.MULTILINE)
_PACKED_REF = re.compile(rb"^([0-9a-f]{40,64}) (.+)\n?(?:\^.*\n?)?", re.MULTILINE)
_ID = re.compile(rb"[0-9a-f]{40}|[0-9a-f]{64}")
_SUBMODULE_MODE = b"\0\0\xe0\0"


class LogLine(NamedTuple):
    old: bytes
    new: bytes
    message: bytes


class Index(NamedTuple):
    staged: bytes  # This is a digest of the entries, without the file times that any `git status` may rewrite.
    rest: bytes  # A commit changes this, though it leaves the entries as they are.
    objects: list[bytes]


def locate(path: str) -> tuple[str, str] | None:
    """Splits a path into a repository's own folder and a name inside it. A submodule is a repository of its own."""
    above, marker, inside = path.partition(f"{os.sep}.git{os.sep}")
    if not marker:
        return (path, "") if path.endswith(f"{os.sep}.git") else None
    parts = inside.split(os.sep)
    start = 0
    while parts[start] == "modules":
        own = next((at for at in range(start + 2, len(parts)) if _OWN_NAMES.fullmatch(parts[at])), None)
        if own is None:
            break
        start = own
    return os.path.join(above + os.sep + ".git", *parts[:start]), "/".join(parts[start:])


def worktree_of(name: str) -> str:
    """Returns the start of the names that belong to the same worktree, which is empty for the main one."""
    return found[0] if (found := _WORKTREE.match(name)) else ""


def role_of(name: str) -> Role:
    name = name.removeprefix(worktree_of(name))
    return next((role for role, names in _ROLES.items() if names.fullmatch(name)), "setting")


def is_id(value: bytes | None) -> bool:
    return bool(value and _ID.fullmatch(value) and value.strip(b"0"))


def branch_of(head: bytes | None) -> str:
    """Returns "" if HEAD names a commit and no branch."""
    return os.fsdecode(head.removeprefix(b"ref:").strip()) if head and head.startswith(b"ref:") else ""


def packed_refs(data: bytes | None) -> dict[str, bytes]:
    return {os.fsdecode(name): id for id, name in _PACKED_REF.findall(data or b"")}


def without_packed_ref(data: bytes, name: str) -> bytes:
    return _PACKED_REF.sub(lambda found: b"" if found[2] == os.fsencode(name) else found[0], data)


def log_lines(data: bytes | None) -> list[LogLine]:
    return [LogLine(*found) for found in _LOG_LINE.findall(data or b"")]


def only_adds_commits(lines: list[LogLine]) -> bool:
    return bool(lines) and all(_ADDS_COMMITS.match(line.message) for line in lines)


def read_index(data: bytes | None, id_bytes: int = 20) -> Index:
    """Reads versions 2 to 4 of gitformat-index. Anything else is compared byte for byte."""
    data = data or b""
    staged = hashlib.sha256()
    objects = []
    try:
        _, version, count = struct.unpack_from(">4sII", data)
        at = 12
        for _ in range(count):
            flags = at + 40 + id_bytes
            name = flags + (4 if data[flags] & 0x40 else 2)
            if version == 4:  # A number says how much of the name before is left out.
                while data[name] & 0x80:
                    name += 1
                name += 1
            end = data.index(0, name)
            mode = data[at + 24 : at + 28]
            staged.update(mode + data[at + 40 : end + 1])
            if mode != _SUBMODULE_MODE:
                objects.append(data[at + 40 : flags].hex().encode())
            at = end + 1 if version == 4 else at + (end - at + 8) // 8 * 8
    except ValueError, IndexError, struct.error:
        return Index(data, b"", [])
    return Index(staged.digest(), data[at:-id_bytes], objects)
