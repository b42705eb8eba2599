"""A mount can't keep a name from being made. So a guarded name that a command makes is renamed."""

import os
import re
import secrets
import stat
from contextlib import suppress

from services.machine.fs.git_config import as_dot_git
from services.machine.fs.guarded import fold
from services.machine.fs.platforms import Folder, open_reader
from services.machine.sandbox.git.program import Git, config_text
from services.machine.sandbox.git.rules import is_plain, is_preference

SUFFIX = ".unapproved"
LFS_HOOK = re.compile(
    rb'#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| \{ (echo >&2|printf >&2 "\\n%s\\n\\n") '
    rb'"([\w ,.:/()\'-]|\\n)*"; exit 2; \}\ngit lfs (pre-push|post-checkout|post-commit|post-merge) "\$@"\n?'
)
"""Git LFS puts these in each repository that it works in. Only their message differs between its versions."""
MAX_BYTES = 1 << 20
MAX_COPIED = 200


def quarantine_if_unsafe(path: str, git: Git, git_dirs: tuple[str, ...] = ()) -> list[str]:
    """Returns the paths that were renamed. A plain new repository, submodule or worktree stays as it is."""
    renamed = []
    with suppress(OSError):
        for each in _unsafe(path, git, git_dirs):
            parent, name = os.path.split(each)
            with Folder(parent) as folder:
                quarantined = name + (f".{secrets.token_hex(3)}" if folder.stat(name + SUFFIX) else "") + SUFFIX
                folder.set_mode(stat.S_IMODE(os.stat(parent).st_mode) | stat.S_IRWXU, None)
                os.rename(name, quarantined, src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
                renamed.append(each)
                if each.endswith("/.git/config"):
                    _keep_plain_settings(folder, os.path.join(parent, quarantined), git)
    return renamed


def is_unsafe(path: str, git: Git, git_dirs: tuple[str, ...]) -> bool:
    with suppress(OSError):
        return bool(_unsafe(path, git, git_dirs))
    return False


def is_copy(path: str, original: str) -> bool:
    """Tells whether it holds nothing that `original` does not. It may lack files, as while git is still writing it."""
    ahead = [""]
    with suppress(OSError):
        for _ in range(MAX_COPIED):
            if not ahead:
                return True
            below = ahead.pop()
            ours, theirs = os.lstat(path + below), os.lstat(original + below)
            if stat.S_ISDIR(ours.st_mode) and stat.S_ISDIR(theirs.st_mode):
                ahead += [f"{below}/{name}" for name in os.listdir(path + below)]
                continue
            plain = stat.S_ISREG(ours.st_mode) and stat.S_ISREG(theirs.st_mode) and ours.st_size < MAX_BYTES
            if not plain or ours.st_nlink > 1 or ours.st_mode & ~theirs.st_mode & stat.S_IXUSR:
                return False
            with open_reader(path + below) as copy, open_reader(original + below) as file:
                if copy.read(MAX_BYTES) not in (b"", file.read(MAX_BYTES)):
                    return False
    return False


def _keep_plain_settings(folder: Folder, quarantined: str, git: Git) -> None:
    """The repository keeps its remotes and branches."""
    with suppress(OSError):
        if not stat.S_ISREG(os.lstat(quarantined).st_mode):
            return
        with open_reader(quarantined) as file:
            settings = git.parse(file.read(MAX_BYTES)) or ()
        text = config_text(filter(is_plain, settings))
        with open(os.open("config", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder.fd), "wb") as plain:
            plain.write(os.fsencode(text))


def _unsafe(path: str, git: Git, git_dirs: tuple[str, ...]) -> list[str]:
    mode = os.lstat(path).st_mode
    parts = fold(as_dot_git(path, git_dirs)).split("/")
    if path.endswith(SUFFIX):
        return []
    if ".git" in parts and stat.S_ISDIR(mode) and parts[-1] == "hooks" and os.access(path, os.R_OK | os.X_OK):
        hooks = (os.path.join(path, name) for name in os.listdir(path) if not name.endswith((".sample", SUFFIX)))
        return [hook for hook in hooks if not _is_lfs_hook(hook)]
    if stat.S_ISDIR(mode) and parts[-1] == ".git":
        return []
    return [] if ".git" in parts and stat.S_ISREG(mode) and _is_plain(path, parts, git, git_dirs) else [path]


def _is_lfs_hook(path: str) -> bool:
    with suppress(OSError), open_reader(path) as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
            return bool(LFS_HOOK.fullmatch(file.read(MAX_BYTES)))
    return False


def _is_plain(path: str, parts: list[str], git: Git, git_dirs: tuple[str, ...]) -> bool:
    try:
        with open_reader(path) as file:
            if os.fstat(file.fileno()).st_nlink > 1:  # Its other name would get no mount.
                return False
            content = file.read(MAX_BYTES)
    except PermissionError:
        return False
    match parts[-1]:
        case "gitdir":
            return True
        case "commondir":
            is_record = parts[-3] == "worktrees" and parts[-4] not in ("modules", "worktrees")
            return is_record and content.strip() in (b"", b"../..")
        case ".git" if not content:  # Git has yet to write it, and then it is looked at again.
            return True
        case ".git":  # It must lead to where the config and hooks are guarded too.
            named = os.fsdecode(content).removeprefix("gitdir:").strip()
            if "\0" in named or SUFFIX in named or named != os.path.normpath(named):
                return False
            target = os.path.join(os.path.dirname(path), named)
            ends = os.path.realpath(target), os.path.normpath(target)  # A link on the way could be changed later.
            return all(re.search(r"/\.git/(modules|worktrees)/", as_dot_git(each, git_dirs)) for each in ends)
        case "config.worktree":  # It counts for the owner's repository too, so it may name no remote.
            settings = git.parse(content)
            return settings is not None and all(map(is_preference, settings))
        case "config" if len(content) < MAX_BYTES:
            settings = git.parse(content)
            exempt = "core.worktree" if "modules" in parts[parts.index(".git") :] else ""
            return settings is not None and all(is_plain(each) for each in settings if each[0] != exempt)
    return False
