"""A mount can't keep a name from being made. So a guarded name that a command makes is renamed."""

import os
import re
import secrets
import shutil
import stat
import subprocess
from contextlib import suppress
from functools import lru_cache

from services.machine.fs.guarded import fold
from services.machine.fs.platforms import Folder, open_exactly
from services.machine.sandbox.environment import git_config_text

SUFFIX = ".unapproved"
PLAIN_GIT_SETTING = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf"
    r"|sparsecheckout\w*)|extensions\.(objectformat|refstorage|partialclone)|user\.(name|email)"
    r"|remote\..+\.(url|fetch|tagopt|promisor|partialclonefilter)|branch\..+\.(remote|merge|rebase)"
    r"|submodule\.(.+\.)?(url|active)|(commit|tag)\.gpgsign|init\.defaultbranch|pull\.(rebase|ff)"
    r"|core\.(quotepath|eol|safecrlf|longpaths|abbrev|compression|untrackedcache)|(advice|color|index|pack|status)\..+"
    r"|(gc|maintenance)\.auto\w*|push\.(default|autosetupremote|followtags)|fetch\.prune|merge\.(ff|conflictstyle)"
    r"|diff\.(renames|algorithm)|rebase\.auto(stash|squash)|receive\.deny(currentbranch|deletes|nonfastforwards)"
    r"|lfs\.repositoryformatversion|branch\..+\.(description|vscode-merge-base)|remote\..+\.(pushurl|prune|gh-resolved)"
)
"""`git init`, `git clone` and their like write these settings. None of them names a program."""
MAX_BYTES = 1 << 20
MAX_COPIED = 200


def quarantine_if_unsafe(path: str, search_path: str) -> list[str]:
    """Returns the paths that were renamed. A plain new repository, submodule or worktree stays as it is."""
    renamed = []
    with suppress(OSError):
        for each in _unsafe(path, search_path):
            parent, name = os.path.split(each)
            with Folder(parent) as folder:
                quarantined = name + (f".{secrets.token_hex(3)}" if folder.stat(name + SUFFIX) else "") + SUFFIX
                folder.set_mode(stat.S_IMODE(os.stat(parent).st_mode) | stat.S_IRWXU, None)
                os.rename(name, quarantined, src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
                renamed.append(each)
                if each.endswith("/.git/config"):
                    _keep_plain_settings(folder, os.path.join(parent, quarantined), search_path)
    return renamed


def is_unsafe(path: str, search_path: str) -> bool:
    with suppress(OSError):
        return bool(_unsafe(path, search_path))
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
            with open(open_exactly(path + below), "rb") as copy, open(open_exactly(original + below), "rb") as file:
                if copy.read(MAX_BYTES) not in (b"", file.read(MAX_BYTES)):
                    return False
    return False


def _keep_plain_settings(folder: Folder, quarantined: str, search_path: str) -> None:
    """The repository keeps its remotes and branches."""
    with suppress(OSError):
        if not stat.S_ISREG(os.lstat(quarantined).st_mode):
            return
        with open(open_exactly(quarantined), "rb") as file:
            settings = _settings(file.read(MAX_BYTES), search_path) or []
        text = git_config_text(each for each in settings if PLAIN_GIT_SETTING.fullmatch(each[0]))
        with open(os.open("config", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder.fd), "wb") as plain:
            plain.write(os.fsencode(text))


@lru_cache(maxsize=16)
def _settings(config: bytes, search_path: str) -> list[tuple[str, str]] | None:
    """Returns the settings as git itself reads them, or None if it can't."""
    argv = [shutil.which("git", path=search_path) or "false", "config", "-f", "-", "-lz", "--no-includes"]
    listed = subprocess.run(argv, input=config, cwd="/", capture_output=True)
    entries = (each.partition("\n") for each in os.fsdecode(listed.stdout).split("\0")[:-1])
    return None if listed.returncode else [(name, value if is_set else "true") for name, is_set, value in entries]


def _unsafe(path: str, search_path: str) -> list[str]:
    mode = os.lstat(path).st_mode
    parts = fold(path).split("/")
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
            if os.fstat(file.fileno()).st_nlink > 1:  # Its other name would get no mount.
                return False
            content = file.read(MAX_BYTES)
    except PermissionError:
        return False
    match parts[-1]:
        case "gitdir":
            return True
        case "commondir":
            return parts[-3] == "worktrees" and content.strip() in (b"", b"../..")
        case ".git" if not content:  # Git has yet to write it, and then it is looked at again.
            return True
        case ".git":  # It must lead to where the config and hooks are guarded too.
            target = os.path.join(os.path.dirname(path), os.fsdecode(content).removeprefix("gitdir:").strip())
            return "\0" not in target and bool(re.search(r"/\.git/(modules|worktrees)/", os.path.realpath(target)))
        case "config" | "config.worktree" if len(content) < MAX_BYTES:
            settings = _settings(content, search_path)
            names = [name for name, _ in settings or ()]
            if "modules" in parts[parts.index(".git") :]:
                names = [name for name in names if name != "core.worktree"]
            return settings is not None and all(map(PLAIN_GIT_SETTING.fullmatch, names))
    return False
