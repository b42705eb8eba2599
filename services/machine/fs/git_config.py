"""What git runs or reads its settings from: hooks and config, and the files that its config names."""

import glob
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from services.machine.fs.guarded import fold
from services.machine.fs.paths import ancestors

GIT_CONTROLS = ("hooks", "config", "config.worktree", "commondir", "gitdir")
"""These make git run programs, or look for its config elsewhere."""

REREAD_SEC = 2
REUSE_SEC = 0.005
MAX_INCLUDES = (32, 8, 4, 2)  # A config file may include so many others, by its own depth.

_QUOTED = r'"(?:\\[\s\S]|[^"\\\n])*+"'
_CONFIG_ENTRY = re.compile(
    rf'[#;].*|\[(\w+)(?:{_QUOTED}|[^\]"\n])*+\]?|([\w-]++)[ \t]*+=?((?:{_QUOTED}|\\\r?[\s\S]|[^"#;\\\n])*+)'
)


def is_git_control(path: str) -> bool:
    """Says whether it is a `.git` itself, or the hooks or config of any repository, submodule or worktree."""
    parts = fold(path).split(os.sep)
    if ".git" not in parts:
        return False
    inside = parts[parts.index(".git") + 1 :]
    if not inside or ".git" in inside:
        return True
    if inside[0] in ("modules", "worktrees"):
        del inside[1:2]  # A submodule or a worktree may be called `config`.
    return inside[0] not in ("refs", "logs") and any(part in GIT_CONTROLS for part in inside)


def as_dot_git(path: str, git_dirs: tuple[str, ...]) -> str:
    """Spells a path in a repository of another name, such as a bare one, as if that were a `.git`."""
    for git_dir in git_dirs:
        if path.startswith(git_dir + os.sep):
            return os.path.join(git_dir, ".git") + path[len(git_dir) :]
    return path


def pointed_to(pointer: Path) -> Path:
    """Follows a file in which git names a folder, such as a worktree's `.git`."""
    if not pointer.is_file():
        raise FileNotFoundError(pointer)
    with pointer.open("rb") as file:
        return pointer.parent / os.fsdecode(file.readline(4096)).removeprefix("gitdir:").strip()


def git_controls(dot_git: str) -> list[str]:
    """Returns the hooks and config behind one `.git`, which may be a file that points there. Not all exist."""
    found = []
    folder = Path(dot_git)
    with suppress(OSError, ValueError):
        if folder.is_file():
            found.append(dot_git)
            folder = pointed_to(folder)
        folders = [folder, *(head.parent for head in folder.glob("worktrees/*/HEAD"))]
        if folder.parent.name == "worktrees":
            folders.append(folder.parent.parent)
        for parent, children, files in os.walk(folder / "modules"):
            if "HEAD" in files:
                folders.append(Path(parent))
                children[:] = [child for child in children if child in ("modules", "worktrees")]
        found += [os.path.realpath(each / name) for each in folders if each.is_dir() for name in GIT_CONTROLS]
        configs = {each / name for each in folders for name in ("config", "config.worktree")}
        for config in configs.union(_owners_git_configs()):
            found += _named_in_config(config, Path(dot_git).parent)
    return found


def is_named_by_git(path: str) -> bool:
    """Says whether a repository that holds it takes its hooks or settings from there, as its config is now."""
    return (fold(path) + os.sep).startswith(_controls_over(os.path.dirname(path), int(time.monotonic() / REUSE_SEC)))


@lru_cache(maxsize=8)
def _controls_over(folder: str, moment: int) -> tuple[str, ...]:
    """One scan serves all the entries of a folder that is being moved or deleted."""
    found: tuple[str, ...] = ()
    for each in ancestors(folder):
        dot_git = os.path.join(each, ".git")
        with suppress(OSError):
            found += _controls_at(dot_git, (os.stat(dot_git).st_ctime_ns, int(time.monotonic() / REREAD_SEC)))
    return found


@lru_cache(maxsize=64)
def _controls_at(dot_git: str, stamp: object) -> tuple[str, ...]:
    """Git replaces its config to change it, which changes the time of `.git`."""
    return tuple(fold(path) + os.sep for path in git_controls(dot_git))


def named_by_repositories_in(root: str) -> list[str]:
    """Finds hooks that lie beside the repository that uses them, or that the owner's own config names."""
    near = (each for depth in ("*", "*/*") for each in glob.glob(f"{glob.escape(root)}/{depth}/.git"))
    named = [path for each in near for path in git_controls(each) if not is_git_control(path)]
    return named + [*_named_in_config(config, Path(root)) for config in _owners_git_configs()]


def _owners_git_configs() -> list[Path]:
    return [Path.home() / ".gitconfig", Path.home() / ".config/git/config"]


def settings_in(config: Path) -> Iterator[tuple[str, str, str]]:
    """Yields each section, name and value, without following includes."""
    text = section = ""
    with suppress(OSError, ValueError):
        if config.is_file():
            with config.open("rb") as file:
                text = os.fsdecode(file.read(1 << 18))
    for header, name, written in _CONFIG_ENTRY.findall(text.removeprefix("\ufeff").replace("\0", "")):
        section = header.lower() or section
        if name:
            yield section, name.lower(), re.sub(r'\\\r?\n|\\(.)|"', r"\1", written.strip())


def _named_in_config(config: Path, work_tree: Path, depth: int = 0) -> list[str]:
    """Returns the folder of `core.hooksPath` and the included files: each name, and where it leads."""
    named: list[Path] = []
    deeper: list[str] = []
    for section, name, written in settings_in(config) if depth < len(MAX_INCLUDES) else ():
        value = os.path.expanduser(written)
        if value and (section, name) == ("core", "hookspath"):
            named.append(work_tree / value)
        elif value and section.startswith("include") and name == "path" and len(named) < MAX_INCLUDES[depth]:
            named.append(config.parent / value)
            deeper += _named_in_config(named[-1], work_tree, depth + 1)
    ends = [os.path.realpath(each) for each in named]
    ends += [os.path.normpath(os.path.join(os.path.realpath(each.parent), each.name)) for each in named]
    # `hooksPath = /dev/null` switches hooks off, and `.` would make the whole project read-only.
    return [path for path in ends if path != os.devnull and not work_tree.is_relative_to(path)] + deeper
