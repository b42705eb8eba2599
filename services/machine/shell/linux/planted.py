"""A mount can't keep a name from being made. So a guarded name that a command makes is set aside."""

import os
import re
import secrets
import shutil
import stat
import subprocess
from contextlib import suppress

from services.machine.disk import Folder, open_exactly
from services.machine.guarded import fold

SUFFIX = ".unapproved"
PLAIN_GIT_SETTING = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf"
    r"|sparsecheckout\w*)|extensions\.(objectformat|refstorage|partialclone)|user\.(name|email)"
    r"|remote\..+\.(url|fetch|tagopt|promisor|partialclonefilter)|branch\..+\.(remote|merge|rebase)"
    r"|submodule\.(.+\.)?(url|active)|(commit|tag)\.gpgsign|init\.defaultbranch|pull\.(rebase|ff)"
)
"""What `git init`, `git clone` and their like write. None of it names a program."""
MAX_BYTES = 1 << 20


def set_aside_if_planted(path: str, search_path: str) -> list[str]:
    """Returns the paths that were renamed. A plain new repository, submodule or worktree stays as it is."""
    renamed = []
    with suppress(OSError):
        for each in _unsafe(path, search_path):
            parent, name = os.path.split(each)
            with Folder(parent) as folder:
                aside = name + (f".{secrets.token_hex(3)}" if folder.stat(name + SUFFIX) else "") + SUFFIX
                folder.set_mode(stat.S_IMODE(os.stat(parent).st_mode) | stat.S_IRWXU, None)
                os.rename(name, aside, src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
            renamed.append(each)
    return renamed


def _unsafe(path: str, search_path: str) -> list[str]:
    mode, parts = os.lstat(path).st_mode, fold(path).split("/")
    if path.endswith(SUFFIX):
        return []
    if ".git" in parts and stat.S_ISDIR(mode) and parts[-1] == "hooks" and os.access(path, os.R_OK | os.X_OK):
        return [os.path.join(path, name) for name in os.listdir(path) if not name.endswith((".sample", SUFFIX))]
    if stat.S_ISDIR(mode) and parts[-1] == ".git":
        return []
    return [] if ".git" in parts and stat.S_ISREG(mode) and _is_plain(path, parts, search_path) else [path]


def _is_plain(path: str, parts: list[str], search_path: str) -> bool:
    try:
        with open(open_exactly(path), "rb") as file:
            content = file.read(MAX_BYTES)
    except PermissionError:
        return False
    match parts[-1]:
        case "gitdir":
            return True
        case "commondir":
            return parts[-3] == "worktrees" and content.strip() in (b"", b"../..")
        case ".git":  # It must lead to where the config and hooks are guarded too.
            target = os.path.join(os.path.dirname(path), os.fsdecode(content).removeprefix("gitdir:").strip())
            return "\0" not in target and bool(re.search(r"/\.git/(modules|worktrees)/", os.path.realpath(target)))
        case "config" | "config.worktree" if len(content) < MAX_BYTES:
            argv = [shutil.which("git", path=search_path) or "false", "config", "-f", "-", "-lz", "--name-only"]
            listed = subprocess.run([*argv, "--no-includes"], input=content, cwd="/", capture_output=True)
            names = os.fsdecode(listed.stdout).split("\0")[:-1]
            if "modules" in parts[parts.index(".git") :]:
                names = [name for name in names if name != "core.worktree"]
            return not listed.returncode and all(map(PLAIN_GIT_SETTING.fullmatch, names))
    return False
