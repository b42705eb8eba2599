"""Where the repository of a folder lies: in it, above it, or behind the `.git` file of a worktree or submodule."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from services.machine.fs.git_config import pointed_to, settings_in
from services.machine.fs.paths import is_within


@dataclass(frozen=True)
class Repository:
    top: str  # of the work tree
    git_dir: str  # holds the objects and refs, which all its worktrees share
    points_back: bool  # The git folder names this work tree too, so that its `.git` file was not planted.

    def needs_consent(self, roots: tuple[str, ...]) -> bool:
        """Says whether its history may tell of more than the roots hold."""
        holds_top = any(is_within(self.top, root) for root in roots)
        return not holds_top or not (self.points_back or any(is_within(self.git_dir, root) for root in roots))


def repository_of(folder: str) -> Repository | None:
    """One that holds the whole home, as for dotfiles, is no project's."""
    home = os.path.realpath(Path.home())
    for top in (Path(folder), *Path(folder).parents):
        if str(top) != folder and is_within(home, str(top)):
            break
        with suppress(OSError, ValueError):
            if (top / ".git/HEAD").exists():
                return Repository(str(top), os.path.realpath(top / ".git"), not (top / ".git").is_symlink())
            if (top / ".git").is_file():
                return _behind_pointer(top)
    return None


def _behind_pointer(top: Path) -> Repository | None:
    own = pointed_to(top / ".git").resolve()
    if own.parent.name == "worktrees" and (own / "commondir").is_file():
        shared = own.parents[1]
        named = [pointed_to(own / "gitdir").resolve().parent]
    else:
        shared = own
        settings = [*settings_in(own / "config"), *settings_in(own / "config.worktree")]
        named = [(own / value).resolve() for *name, value in settings if name == ["core", "worktree"]]
    if not all((shared / name).exists() for name in ("HEAD", "objects", "refs")):
        return None
    return Repository(str(top), str(shared), top in named)


def worktree_pointers(git_dir: str) -> list[str]:
    """Returns the `.git` file of each worktree of that repository."""
    pointers = []
    for record in Path(git_dir).glob("worktrees/*"):
        with suppress(OSError, ValueError):
            pointer = pointed_to(record / "gitdir").resolve()
            if pointer.name == ".git" and pointed_to(pointer).resolve() == record:
                pointers.append(str(pointer))
    return pointers


def repositories_of(roots: tuple[str, ...]) -> list[Repository]:
    return list(dict.fromkeys(filter(None, map(repository_of, roots))))


def awaiting_consent(roots: tuple[str, ...], allowed: tuple[str, ...]) -> list[Repository]:
    """`allowed` are the tops that the owner has agreed to."""
    tops = {os.path.realpath(os.path.expanduser(each)) for each in allowed}
    return [each for each in repositories_of(roots) if each.needs_consent(roots) and each.top not in tops]


def consent_notice(repository: Repository, asks: bool = True) -> str:
    """For the owner, at start."""
    first = "An agent's first git command will ask you" if asks else "Git does not work for agents"
    return (
        f"A root belongs to the repository {repository.top}. {first}, since it shows all of that repository and "
        "its history. To allow it, add that folder to shell.repositories."
    )
