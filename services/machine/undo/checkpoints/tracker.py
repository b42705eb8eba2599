"""Brings the checkpoints up to date around each command, and records what changed meanwhile as that command's."""

import logging
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress

import msgspec

from bus_schema.base import OWNER
from services.lib.runtime.text import one_line
from services.lib.secrets.redact import redact_text
from services.lib.tools import Call, Failed, Part, Toolbox
from services.machine.fs.errors import size_text
from services.machine.fs.path_rules import PathRules, PathRulesCache
from services.machine.fs.paths import is_among, overlap
from services.machine.fs.states import Step
from services.machine.undo.checkpoints.attribution import Run, is_unsure, likeliest
from services.machine.undo.checkpoints.tree import Tree
from services.machine.undo.file_changes import MAX_ENTRIES
from services.machine.undo.history import History, change_by
from services.machine.undo.store import Change

log = logging.getLogger(__name__)

SHARE_OF_STORE = 0.4
"""A command may replace all of it, and then the store holds both versions."""


class Checkpoints:
    """The trees and the runs belong to the history's thread, and to the loop only while that has no work."""

    def __init__(self, path_rules: PathRulesCache, history: History, toolbox: Toolbox) -> None:
        self._settings = history.settings
        self._path_rules = path_rules
        self._history = history
        self._toolbox = toolbox
        self._trees: list[Tree] = []
        self._trees_rules: PathRules | None = None
        self._runs: list[Run] = []
        self._updated = self._scanned_at = 0.0
        self._tool_changes = 0
        self._too_large: dict[str, str] = {}
        self._warned: list[str] = []
        # This file names a running command, so that what it did is known even if this process is killed.
        path = history.home / "undo.running"
        path.touch(0o600)
        self._running = path.open("r+b", buffering=0)
        self._interrupted: Change | None = None
        with suppress(msgspec.DecodeError):
            self._interrupted = msgspec.json.decode(self._running.readline(), type=Change)
        history.is_watched = lambda: bool(self._runs or self._interrupted)
        history.scan = self._update

    def close(self) -> None:
        self._drop_trees()
        self._running.close()

    async def why_not_undoable(self, path_rules: PathRules) -> str:
        """Says why a command under these rules could not be undone, or returns ""."""
        if not self._is_current():
            await self._catch_up()
        reasons = self._too_large.items()
        return next((why for root, why in reasons if any(overlap(root, each) for each in path_rules.roots)), "")

    @asynccontextmanager
    async def around(self, call: Call, path_rules: PathRules) -> AsyncIterator[Run]:
        """Raises `Failed`, before the command, if the roots can't be saved."""
        tool, args = call.envelope.body.describe()
        text = str(args.get("command") or " ".join(map(str, args.values())))
        run = Run(change_by(call, f"{tool} {text[:400]}"), path_rules, text)
        try:
            if self._is_current():
                self._begin(run)
            else:
                await self._catch_up(run)
            yield run
        finally:
            run.ended = time.time()
            if self._is_current():
                self._runs = [each for each in self._runs if not each.ended]
                self._write_running()
            elif run in self._runs:
                try:
                    await self._catch_up()
                except Failed as error:  # It stays among the runs, so the next update records its changes.
                    log.warning("What a command changed is not yet recorded: %s", error)

    async def follow_settings(self) -> None:
        """Measures the roots. Their contents are saved when the first command comes."""
        settings = self._settings.now

        def measure() -> None:
            if self._history.is_watched():
                self._update()
            elif settings.shell.enabled or settings.tools:
                self._scan()
            self._history.trim()

        await self._history.run(measure)
        self._warn()

    def _is_current(self) -> bool:
        if self._history.busy or self._trees_rules is not self._path_rules.get(OWNER):
            return False
        return all(tree.is_current() for tree in self._trees)

    async def _catch_up(self, starting: Run | None = None) -> None:
        asked = time.monotonic()

        def work() -> None:
            if self._updated <= asked:  # One update serves all who asked before it began.
                self._update()
            if starting:
                if not self._runs and self._is_behind():  # What changed meanwhile must not pass for this command's.
                    self._history.stop_yielding()
                    self._update()
                self._begin(starting)

        await self._history.run(work)
        self._warn()

    def _is_behind(self) -> bool:
        if self._tool_changes != self._history.performed:
            return True
        return any(tree.may_have_changed(time.time() - self._scanned_at) for tree in self._trees)

    def _scan(self) -> None:
        owner = self._path_rules.get(OWNER)
        if owner is not self._trees_rules:
            self._drop_trees()
            roots = [root for root in owner.roots if owner.root_of(root) == root]
            self._history.store.forget_other_roots(roots)
            self._history.store.commit()
            self._trees = [Tree(root, owner.is_protected, self._history) for root in roots]
            self._trees_rules = owner
        for tree in self._trees:
            tree.scan()
        self._measure()

    def _update(self, changed_by_tool: Collection[str] = ()) -> None:
        began = time.monotonic()
        ended = [run for run in self._runs if run.ended]
        store = self._history.store
        try:
            self._tool_changes = self._history.performed
            self._scan()
            self._scanned_at = time.time()
            for tree in self._trees:
                steps = tree.save(self._room)
                self._record(tree.root, [step for step in steps if not is_among(step.path, changed_by_tool)])
                if len(ended) == len(self._runs):
                    tree.forget_ignored()
            store.commit()
        except BaseException:
            store.rollback()
            self._drop_trees()  # They are ahead of the store now, and are read from it again.
            raise
        self._updated = began
        self._interrupted = None
        self._runs = [run for run in self._runs if run not in ended]
        self._write_running()
        self._measure()
        self._history.trim()

    def _record(self, root: str, steps: list[Step]) -> None:
        store = self._history.store
        if self._interrupted and steps:
            title = f"{_title(self._interrupted)} (and all else until Hawser started again)"
            store.add(msgspec.structs.replace(self._interrupted, title=title, unsure=True), steps)
            return
        by_run: dict[tuple[Run, bool], list[Step]] = {}
        shared = False
        for step in steps:
            if runs := [run for run in self._runs if run.path_rules.includes(step.path, write=True)]:
                run = likeliest(runs, step.path[len(root) :])
                by_run.setdefault((run, is_unsure(run, step, self._scanned_at)), []).append(step)
                shared = shared or len(runs) > 1
        for (run, unsure), its_steps in by_run.items():
            change = msgspec.structs.replace(run.change, title=_title(run.change), overlaps=shared, unsure=unsure)
            store.add(change, its_steps)
            run.steps += its_steps

    def _begin(self, run: Run) -> None:
        run.change.began = time.time()
        self._runs.append(run)
        self._write_running()

    def _write_running(self) -> None:
        with suppress(OSError):
            self._running.seek(0)
            self._running.write((msgspec.json.encode(self._runs[-1].change) if self._runs else b"") + b"\n")

    def _drop_trees(self) -> None:
        for tree in self._trees:
            tree.close()
        self._trees = []
        self._trees_rules = None

    @property
    def _room(self) -> int:
        return int(self._history.max_bytes * SHARE_OF_STORE / max(len(self._trees), 1))

    def _measure(self) -> None:
        too_large = {}
        for tree in self._trees:
            start = f"The root {tree.root} is too large to keep for undo"
            limit = f"{MAX_ENTRIES:,} entries" if tree.is_partial else size_text(self._room)
            if tree.is_partial or tree.size > self._room:
                too_large[tree.root] = f"{start} (over {limit} that git would not ignore)"
        self._too_large = too_large

    def _warn(self) -> None:
        step = "so commands there ask. Add its large parts to .gitignore, or raise files.undo_max_mb."
        warnings = [f"{why}, {step}" for why in self._too_large.values()]
        settings = self._settings.now
        if settings.shell.enabled and (self._path_rules.yolo or settings.files.write_allow):
            warnings.append("What commands change outside the roots can't be undone.")
        if warnings != self._warned:
            self._warned = warnings
            self._toolbox.put("checkpoints", Part(warnings=warnings))


def _title(change: Change) -> str:
    return one_line(redact_text(change.title))
