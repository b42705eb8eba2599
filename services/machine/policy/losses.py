"""Works out what a line's deletions would discard, where its words and the disk show all of it."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from services.lib.tools import Failed
from services.machine.fs.loss import Loss
from services.machine.fs.view import View
from services.machine.policy import git_losses
from services.machine.policy.options import split
from services.machine.policy.programs import is_listed
from services.machine.policy.rebuilt import exempt_rebuilt
from services.machine.policy.syntax import HOLE
from services.machine.policy.targets import Unknown, entries_named, entry_named, losses_below
from services.machine.policy.trace import Step, Trace

MAX_LOSSES = 20_000
MAX_FOLDERS = 8

_TMPDIR = re.compile(r"\$TMPDIR\b|\$\{TMPDIR\}")
_OUT_OF_ORDER = re.compile(r"\b(do|function|trap|coproc)\b|\(\s*\)|(?<![&>|])&(?![&>])")
_STARTS_WITH_CD = re.compile(r"\s*cd [^|&;\n]+(&&|;|\n)")
_STEERING = re.compile(r"GIT_.*|CDPATH|GLOBIGNORE|HOME|PATH|PWD|BASH.*")
_REMOVE_OPTIONS = {"-r", "-R", "-f", "-v", "-d", "--recursive", "--force", "--verbose", "--dir"}


def losses_of(line: str, view: View, folder: str) -> list[Loss] | None:
    """Returns None if the bash line has a danger other than deleting, or if what it deletes can't be told."""
    if "TMPDIR" not in _TMPDIR.sub("", line) and not re.search(r"""['\\]\$\{?TMPDIR""", line):
        line = _TMPDIR.sub(lambda found: view.show(view.shell.tmp), line)
    trace = Trace()
    trace.follow(line, "bash")
    exempt_rebuilt(trace, Path(folder))
    try:
        losses = list(islice(_losses(trace, line, view, folder), MAX_LOSSES + 1))
    except Unknown, OSError, Failed:
        return None
    cleans = any(step.words[:2] == ("git", "clean") for step in trace.steps)
    if cleans and any(".gitignore" in text for text in (line, *(loss.path for loss in losses))):
        return None  # What git ignores now, it may no longer ignore by then.
    return losses if len(losses) <= MAX_LOSSES else None


def _losses(trace: Trace, line: str, view: View, start: str) -> Iterator[Loss]:
    if any(map(_STEERING.fullmatch, trace.assigned)):
        raise Unknown
    in_order = trace.plain or not _OUT_OF_ORDER.search(line)
    for at, step in enumerate(trace.steps):
        if not step.danger:
            continue
        if step.danger != "deletes" or step.outer or HOLE in "".join(step.words):
            raise Unknown
        earlier = trace.steps[:at] if in_order else trace.steps
        # Deletions are judged each by itself.
        others = [each for each in earlier if not (each.danger or _only_reads(each))]
        is_rearranged = any(is_listed(each.program, "rearranging") for each in others)
        if not in_order and any(each.program == "cd" for each in earlier):
            raise Unknown
        for folder in _working_folders(earlier, line, view, start):
            if step.words[0] == "git":
                yield from git_losses.losses_of(step.words, view, folder, is_rearranged)
                continue
            for real in (real for word in _operands(step) for real in entries_named(view, folder, word)):
                if view.is_in_own_tmp(real):
                    # Only a link can lead out of it.
                    is_known = not any(each.program in ("ln", "mv") for each in others)
                else:
                    is_known = not is_rearranged and (os.path.lexists(real) or not others or _is_written(trace, real))
                if not is_known:
                    raise Unknown
                yield from losses_below(view, real)


def _only_reads(step: Step) -> bool:
    if step.words[0] == "git":
        return len(step.words) > 1 and is_listed(step.words[1], "only_reading_git")
    return step.transparent or is_listed(step.words[0], "only_reading")


def _is_written(trace: Trace, real: str) -> bool:
    """Says whether the line itself makes this file. Another program might move the owner's there."""
    return any(real.endswith(os.path.join(os.sep, path)) for path in trace.written)


def _operands(step: Step) -> list[str]:
    match step.words:
        case ("rm" | "rmdir" | "unlink", *rest):
            arguments = split(rest, ())
            if all(name in _REMOVE_OPTIONS for name, _ in arguments.options):
                return arguments.operands
    raise Unknown


def _working_folders(earlier: list[Step], line: str, view: View, start: str) -> set[str]:
    """A `cd` may fail, or hold only in a subshell, so this returns each folder that the step may run in."""
    folders = {start}
    for step in earlier:
        if not is_listed(step.program, "change_folder"):
            continue
        if step.outer or step.words[0] != "cd" or len(step.words) != 2 or re.search(r"^-|[*?\[]", step.words[1]):
            raise Unknown
        target = step.words[1]
        arrives = [os.path.isdir(entry_named(view, folder, f"{target}/")) for folder in folders]
        moved = {os.path.normpath(os.path.join(folder, target)) for folder in folders}
        is_sure = step is earlier[0] and all(arrives) and _STARTS_WITH_CD.match(line)
        folders = moved if is_sure else folders | moved
        if len(folders) > MAX_FOLDERS:
            raise Unknown
    return folders
