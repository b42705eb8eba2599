"""Decides which of the running commands made a change, if any did, and whether that is sure."""

import os
import re
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from services.machine.fs.path_rules import PathRules
from services.machine.fs.states import FileStep
from services.machine.fs.write_log import WriteLog
from services.machine.undo.store import Change


@dataclass(eq=False)
class Run:
    change: Change
    path_rules: PathRules
    text: str
    ended: float = 0  # This is the time at which it ended, if it has.
    steps: list[FileStep] = field(default_factory=list)  # These were recorded as its changes.
    writes: WriteLog = field(default_factory=WriteLog)  # Only the Linux sandbox fills it.
    saves: Counter[str] = field(default_factory=Counter)  # how often anybody saved each file that it wrote

    @cached_property
    def words(self) -> set[str]:
        return set(re.findall(r"[\w.@+-]+", self.text))

    @cached_property
    def outputs(self) -> set[str]:
        return outputs_of(self.text)


class Author(NamedTuple):
    run: Run | None  # None means that it was no command.
    unsure: bool = False
    shared: bool = False  # Another command could have made it.


def outputs_of(line: str) -> set[str]:
    """Returns the names of the files that a command line redirects to."""
    return {os.path.basename(path) for path in re.findall(r""">\|?\s*["']?([\w./@+-]+)""", line)}


def author_of(step: FileStep, path: str, runs: list[Run], saves: int) -> Author:
    """`path` is the name that was written to, and `saves` how often the system saw that since the last look."""
    if writers := [run for run in runs if run.writes.names(path)]:
        for run in writers:
            run.saves[path] += saves
        run = _likeliest(writers, path)
        theirs = sum(each.writes.saves[path] for each in writers)
        # To have renamed its folder does not account for a file's new content.
        is_rewritten = step.before and step.after and step.before.chunks != step.after.chunks
        others_too = run.saves[path] > theirs or bool(is_rewritten and not theirs)
        return Author(run, others_too or _is_saved_after(step, run), len(writers) > 1)
    if able := [run for run in runs if not run.writes.is_complete and run.path_rules.includes(path, write=True)]:
        run = _likeliest(able, path)
        return Author(run, os.path.basename(path) not in run.outputs or _is_saved_after(step, run), len(able) > 1)
    return Author(None)


def _is_saved_after(step: FileStep, run: Run) -> bool:
    """On a full disk a command's changes are recorded late, and saves are not counted meanwhile."""
    return bool(run.ended and step.after and run.ended < step.after.modified / 1e9 <= time.time())


def _likeliest(runs: list[Run], path: str) -> Run:
    """Picks the one that names most of the path; else one that just ended; else the youngest."""
    if len(runs) == 1:
        return runs[0]
    parts = set(path[len(runs[0].path_rules.root_of(path)) :].split(os.sep))
    return max(reversed(runs), key=lambda run: (len(parts & run.words), run.ended))
