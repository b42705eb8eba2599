"""Removing git-ignored folders that a build makes again does not count as deleting."""

import os
import re
from pathlib import Path

from services.machine.policy.errors import NeedsProcess
from services.machine.policy.git_query import query_git
from services.machine.policy.options import split
from services.machine.policy.programs import is_listed
from services.machine.policy.trace import Step, Trace

MAX_FOLDERS = 32

_RELATIVE = re.compile(r"[\w.@][\w.@ /-]*")
_FORCE = re.compile(r"-[a-z]*f[a-z]*|--force|-ea|-erroraction", re.IGNORECASE)


def exempt_rebuilt(trace: Trace, cwd: Path) -> None:
    """Clears the danger of each step that removes nothing else."""
    removals = {at: _removed_folders(step) for at, step in enumerate(trace.steps) if step.danger == "deletes"}
    if not 0 < sum(map(len, removals.values())) <= MAX_FOLDERS:
        return
    if trace.quick:
        raise NeedsProcess
    working_folders = _working_folders(trace, cwd.resolve())
    for at, names in removals.items():
        step = trace.steps[at]
        paths = [folder / name for folder in working_folders for name in names]
        if not paths:
            continue
        # Without -f, a line that only removes a folder that isn't here was written for another place.
        is_forced = step.words[0] == "rimraf" or any(map(_FORCE.fullmatch, step.words[1:]))
        expected = len(trace.steps) > 1 or is_forced or any(map(os.path.lexists, paths))
        # What an earlier step puts there can't be seen yet, so git must ignore the name itself.
        as_it_is = trace.plain and all(_removed_folders(each) or _changes_folder(each) for each in trace.steps[:at])
        wanted = [path for path in paths if os.path.lexists(path) or path.is_relative_to(working_folders[-1])]
        if expected and all(_is_rebuilt(path, as_it_is) for path in wanted):
            step.danger = None
            step.form = ()


def _changes_folder(step: Step) -> bool:
    return is_listed(step.program, "change_folder")


def _removed_folders(step: Step) -> list[str]:
    if step.outer or not is_listed(step.program, "remove_folders"):
        return []
    arguments = split(step.words[1:], ("-ErrorAction", "-ea", "-erroraction"))
    names = arguments.operands
    if any(":" in word for word in arguments.spelled):  # PowerShell's `-Path:src`
        return []
    plain = all(_RELATIVE.fullmatch(name) and ".." not in Path(name).parts for name in names)
    return names if plain and all(is_listed(Path(name).name, "rebuilt_folders") for name in names) else []


def _working_folders(trace: Trace, cwd: Path) -> list[Path]:
    """Returns where the removal may run, with the intended folder last, or nothing if that can't be told."""
    moves = [step for step in trace.steps if _changes_folder(step)]
    if not moves:
        return [cwd]
    first = trace.steps[0]
    if moves == [first] and trace.plain and len(first.words) == 2 and first.words[0].lower() in ("cd", "set-location"):
        target = (cwd / first.words[1]).resolve()
        if target.is_relative_to(cwd) and target.is_dir():
            return [cwd, target]
    return []


def _is_rebuilt(path: Path, as_it_is: bool) -> bool:
    """It lies in a repository, and holds nothing that git tracks or would add. One that isn't there holds nothing."""
    if Path(os.path.realpath(path)) != path or os.path.isfile(path) or os.path.lexists(path / ".git"):
        return False
    folder = next(each for each in path.parents if each.is_dir())
    name = path.relative_to(folder).as_posix()
    if (
        query_git(folder, "ls-files", "--cached", "--others", "--exclude-standard", "--", f":(literal,icase){name}")
        != b""
    ):
        return False
    return as_it_is or bool(query_git(folder, "check-ignore", "--no-index", "--", f"{name}/"))
