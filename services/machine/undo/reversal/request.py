"""Plans one request to undo, over all the calls that it names, and says what stands in its way."""

import os
from collections.abc import Collection, Iterator
from datetime import datetime
from functools import cached_property
from itertools import groupby, islice
from shlex import quote

from msgspec.structs import replace

from bus_schema.files import UndoSelected
from services.lib.tools import Failed, NotFound, Refused
from services.machine.fs.paths import ancestors
from services.machine.fs.states import FileStep, paths_of
from services.machine.undo.file_changes import Changer
from services.machine.undo.moves import check_tree
from services.machine.undo.reversal import obstacles
from services.machine.undo.reversal.git_formats import locate
from services.machine.undo.reversal.git_history import GitUndo
from services.machine.undo.reversal.plan import HOLDS_OTHERS, Plan
from services.machine.undo.reversal.renames import Rename, follow, is_edit
from services.machine.undo.selection import PathChoice
from services.machine.undo.store import Change

MAX_NAMED = 8


class Reversal:
    def __init__(self, changer: Changer, request: UndoSelected, calls: list[str]) -> None:
        self.changer = changer
        self.request = request
        self.store = changer.history.store
        self.plan = Plan(self.store, changer.history.yield_to_small)
        self.changes = {call: self._in_force(call) for call in calls}
        self.paths: dict[str, list[str]] = {call: [] for call in calls}  # These are put back for each call.
        self.staying: dict[str, list[str]] = {call: [] for call in calls}
        self.restored: dict[str, list[str]] = {call: [] for call in calls}
        self.partly: set[str] = set()  # Some steps of these calls were not chosen.
        self.unsure: set[str] = set()
        self._is_only_git = True
        self.is_guarded = False
        self._named_paths: dict[str, float] = {}  # Each has the time of the last change to it.
        choice = PathChoice.of(request, changer.path_rules)
        newest_first = sorted((*each for each in self.changes.values()), key=lambda change: -change.seq)
        self._oldest = newest_first[-1]
        for call, changes in groupby(newest_first, lambda change: change.call):
            self._take_back(call, [*changes][::-1], choice)
        self.steps = self.plan.disk.steps

    @property
    def title(self) -> str:
        return self._oldest.title if len(self.changes) == 1 else f"{len(self.changes)} changes"

    @property
    def is_empty(self) -> bool:
        """Says whether nothing was chosen but what git did, and all of that stays."""
        return self._is_only_git and not (self.steps or self.plan.conflicts or self.plan.left)

    def _in_force(self, call: str) -> list[Change]:
        changes = list(self.store.changes(call))
        if not changes:
            raise NotFound(f"{call} has just left the undo store, which is full. Nothing was undone.")
        return [change for change in changes if not change.undone] or changes

    def _take_back(self, call: str, changes: list[Change], choice: PathChoice) -> None:
        steps = []
        for change in changes:
            its_steps = self.store.steps(change)
            steps += its_steps
            self.unsure |= paths_of(its_steps) if change.unsure else set()
        self.changer.history.reserve(paths_of(steps))
        if self.request.commits and changes[0].undone and not self.request.force:
            steps = [step for step in steps if locate(step.path)]  # Its files are back already.
        steps = self.store.expand(steps) if choice.only else steps
        chosen = choice.select(steps)
        if choice.only and chosen != steps:
            self.partly.add(call)
        self._is_only_git = self._is_only_git and all(locate(step.path) for step in (chosen if choice.only else steps))
        self._named_paths = {step.path: changes[-1].time for step in chosen if not step.source} | self._named_paths
        # A redo is to give exactly what its undo took away.
        commits = self.request.commits or bool(changes[0].reverts)
        git = GitUndo(self.plan, self.store, self.changer.path_rules.fixed, commits, self._later_steps)
        done = len(self.plan.touched)
        self.plan.take_back(chosen, lambda run: git.adapt([self._where_now(step, changes[0].seq) for step in run]))
        self.paths[call] += self.plan.touched[done:]
        self.staying[call] += git.staying
        self.restored[call] += git.restored

    def _where_now(self, step: FileStep, seq: int) -> FileStep:
        """Returns the step as it applies to a file that has been renamed since, or whose folder has."""
        if not self._later_renames:
            return step
        path = self._follow(step.path, bool(step.after or step.source or step.tail), is_edit(step), seq)
        source = step.source and self._follow(step.source, False, False, seq)
        return replace(step, raw_path=os.fsencode(path), raw_source=os.fsencode(source))

    def _follow(self, path: str, is_there: bool, past_any: bool, seq: int) -> str:
        def is_found(path: str) -> bool:
            return bool(self.plan.disk.entry(path) if is_there else self.plan.disk.folder(os.path.dirname(path)))

        if is_found(path):
            return path
        moved, by_force = follow(path, (rename for at, rename in self._later_renames if at > seq))
        return moved if (past_any or not by_force) and is_found(moved) else path

    @cached_property
    def _later(self) -> list[tuple[Change, list[FileStep]]]:
        """Returns the changes since the oldest of these that are not among them, oldest first."""
        later = (change for change in self.store.changes(since=self._oldest.time) if change.seq > self._oldest.seq)
        return [(change, self.store.steps(change)) for change in later if change.call not in self.changes][::-1]

    @cached_property
    def _later_renames(self) -> list[tuple[int, Rename]]:
        moves = ((change, step) for change, steps in self._later for step in steps if step.raw_source)
        return [(change.seq, Rename(step.source, step.path, _is_in_force(change))) for change, step in moves]

    def _later_steps(self) -> Iterator[FileStep]:
        return (*steps for _, steps in self._later)

    def _later_calls_on(self, paths: Collection[str]) -> dict[str, Change]:
        """Returns each of the paths that a later change in force touched, or whose folder it moved."""
        touched: dict[str, Change] = {}
        moved: dict[str, Change] = {}
        for change, steps in self._later if paths else ():
            if _is_in_force(change):
                touched |= dict.fromkeys(paths_of(steps), change)
                moved |= dict.fromkeys((step.source for step in steps if step.raw_source), change)
        found = {path: touched.get(path) or next(filter(None, map(moved.get, ancestors(path))), None) for path in paths}
        return {path: change for path, change in found.items() if change}

    @cached_property
    def conflicts(self) -> list[str]:
        """Returns the paths with later work that the undo would overwrite or pass over."""
        passed_over = [path for path in (*self.plan.already, *self.plan.made_folders) if not locate(path)]
        found = [*self.plan.conflicts, *self._later_calls_on(passed_over)]
        if self._named_paths:
            found += obstacles.newer_database_files(self._named_paths, max(self._named_paths.values()))
        return list(dict.fromkeys(found))

    @cached_property
    def doubtful(self) -> list[str]:
        """Returns the files that would lose a content of which the system could not say who wrote it."""
        if self.request.force or self.request.keep:
            return []
        return [path for path in dict.fromkeys(self.plan.discarded) if path in self.unsure]

    def obstacles(self) -> list[Failed]:
        """Returns all that prevents the undo. Force gets past those whose text names it."""
        found = [*self._out_of_reach(), *self._in_use()]
        force = f"`{self.command()} --force`"
        if self.conflicts and not self.request.force:
            who = "" if self.changer.call.caller.is_owner else "the owner can "
            text = f"{self.named(self.conflicts)} changed again after {self._subject()}{self._by_whom()}."
            found.append(Refused(f"{text} Undo the later change first, or {who}overwrite it with {force}."))
        if self.plan.altered and not self.request.force:
            text = f"{self.named(self.plan.altered)} was too large to copy, and was written to after it was kept."
            found.append(Refused(f"{text} {force} puts it back as it was last written."))
        for why, paths in self.plan.left.items():
            if why != HOLDS_OTHERS and not self.request.force:
                found.append(
                    Refused(f"This can't go back, since it {why}: {self.named(paths)}. {force} undoes the rest.")
                )
        if self.doubtful and self.changer.call.caller.is_owner:
            text = (
                f"{self.named(self.doubtful, 40)} changed while {self._subject()} ran, and would lose any edit of yours"
            )
            steps = f"If you made none, use {force}; else name each file that is to stay with `--keep PATH`."
            found.append(Refused(f"{text} from that time. {steps}"))
        return found

    def _out_of_reach(self) -> list[Failed]:
        path_rules = self.changer.path_rules
        if self.changer.call.caller.is_owner:
            return []
        barred = []
        pause = self.changer.history.yield_to_small
        for step, origin in self.steps:
            pause()
            ends = [end for end in (step.source, step.path) if end and not self.store.held.contains(end)]
            is_folder = not step.tail and all(state.kind == "folder" for state in (step.before, step.after) if state)
            if step.source and origin:
                try:
                    self.is_guarded |= check_tree(path_rules, origin, ends, pause).guarded
                except Refused:
                    barred.append(ends[0])
            else:
                barred += [
                    end for end in ends if path_rules.refusal(end, write=True, folder=is_folder and not step.source)
                ]
        text = f"This is out of this key's reach: {self.named(barred)}. The owner can use `{self.command()}`."
        return [Refused(text)] if barred else []

    def _in_use(self) -> list[Failed]:
        replaced = {origin for step, origin in self.steps if origin and not step.source}
        by_program: dict[str, list[str]] = {}
        for path, program in sorted(obstacles.files_in_use(replaced).items()):
            by_program.setdefault(program, []).append(path)
        return [
            Failed(
                f"{self.named(paths)} is open for writing in {program}, which would lose data. Close it there first."
            )
            for program, paths in by_program.items()
        ]

    def _subject(self) -> str:
        (call, changes), *others = self.changes.items()
        return f"the {len(self.changes)} changes" if others else f"{call} ({changes[0].title})"

    def _by_whom(self) -> str:
        """An agent learns nothing of other keys' calls."""
        caller = self.changer.call.caller
        later = self._later_calls_on(self.conflicts).values()
        calls = {f"{each.call} ({each.title})": None for each in later if caller.is_owner or each.key == caller.key}
        return f", by {', '.join([*calls][:3])}" if calls else ""

    def command(self) -> str:
        """Returns the owner's command for these calls."""
        words = list(self.changes)
        if len(words) > 1 and not self.request.calls:
            words = ["--key", quote(self.request.key)] if self.request.key else []
            if self.request.since is not None:
                words += ["--since", datetime.fromtimestamp(self.request.since).isoformat(timespec="seconds")]
        for option, paths in (("--only", self.request.only), ("--keep", self.request.keep)):
            words += [f"{option} {quote(path)}" for path in paths]
        return self.changer.history.undo_command(" ".join([*words, *["--commits"] * self.request.commits]))

    def named(self, paths: Collection[str], most: int = MAX_NAMED) -> str:
        shown = [self.changer.path_rules.show(path) for path in islice(dict.fromkeys(paths), most)]
        more = len(set(paths)) - most
        return ", ".join(shown) + (f" and {more} more" if more > 0 else "")


def _is_in_force(change: Change) -> bool:
    return not (change.undone or change.reverts)
