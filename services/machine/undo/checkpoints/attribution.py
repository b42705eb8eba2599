"""Guesses which of the running commands made a change, since the system does not say."""

import os
import re
from dataclasses import dataclass, field
from functools import cached_property

from services.machine.fs.path_rules import PathRules
from services.machine.fs.states import Step
from services.machine.undo.store import Change

BRIEF_SEC = 1
"""What changes during so short a command, or so shortly before a longer one ends, is taken to be its doing."""


@dataclass(eq=False)
class Run:
    change: Change
    path_rules: PathRules
    text: str
    ended: float = 0  # This is the time at which it ended, if it has.
    steps: list[Step] = field(default_factory=list)  # These were recorded as its changes.

    @cached_property
    def words(self) -> set[str]:
        return set(re.findall(r"[\w.@+-]+", self.text))

    @cached_property
    def outputs(self) -> set[str]:
        """Returns the names of the files that it redirects to."""
        return {os.path.basename(path) for path in re.findall(r""">\|?\s*["']?([\w./@+-]+)""", self.text)}


def is_unsure(run: Run, step: Step, now: float) -> bool:
    """Says whether it could be something that the owner saved meanwhile."""
    written = max(run.change.began, step.after.modified / 1e9 if step.after and run.ended else 0)
    return (run.ended or now) - written > BRIEF_SEC and os.path.basename(step.path) not in run.outputs


def likeliest(runs: list[Run], relative: str) -> Run:
    """Picks the one that names most of the path; else one that just ended; else the youngest."""
    if len(runs) == 1:
        return runs[0]
    parts = set(relative.split(os.sep))
    return max(reversed(runs), key=lambda run: (len(parts & run.words), run.ended))
