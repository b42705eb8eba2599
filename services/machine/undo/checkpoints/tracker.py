"""Brings the checkpoints up to date around each command, and records what changed meanwhile as that command's."""

import logging
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec

from bus_schema.base import OWNER
from services.lib.config.live import LiveSettings
from services.lib.runtime.text import one_line
from services.lib.secrets.redact import redact_text
from services.lib.tools import Call, Failed, Part, Toolbox
from services.machine.fs.errors import size_text
from services.machine.fs.path_rules import PathRules, PathRulesCache
from services.machine.fs.paths import is_among, is_within
from services.machine.fs.states import Step
from services.machine.undo.checkpoints.attribution import Run, is_unsure, likeliest, suspects
from services.machine.undo.checkpoints.tree import Tree
from services.machine.undo.file_changes import MAX_ENTRIES
from services.machine.undo.history import History, change_by
from services.machine.undo.store import Change

log = logging.getLogger(__name__)

SHARE_OF_STORE = 0.4
"""A command may replace all of it, and then the store holds both versions."""


class Checkpoints:
    """The trees and the runs belong to the history's thread, and to the loop only while that has no work."""

    def __init__(
        self, home: Path, settings: LiveSettings, path_rules: PathRulesCache, history: History, toolbox: Toolbox
    ) -> None:
        self._settings = settings
        self._path_rules = path_rules
        self._history = history
        self._toolbox = toolbox
        self._trees: list[Tree] = []
        self._made_for: PathRules | None = None
        self._runs: list[Run] = []
        self._updated = self._looked = 0.0
        self._tool_changes = 0
        self._too_large: dict[str, str] = {}
        self._warned: list[str] = []
        # Names a running command, so that what it did is known even if this process is killed.
        path = home / "undo.running"
        path.touch(0o600)
        self._running = path.open("r+b", buffering=0)
        self._interrupted = self._read_running()
        self._history.is_watched, self._history.look = lambda: bool(self._runs or self._interrupted), self._update

    def close(self) -> None:
        self._drop_trees()
        self._running.close()

    async def uncovered(self, path_rules: PathRules) -> str:
        """Why a command with this reach could not be undone, or ""."""
        if not self._is_current():
            await self._catch_up()
        reasons = self._too_large.items()
        return next((why for root, why in reasons if any(_overlap(root, each) for each in path_rules.roots)), "")

    @asynccontextmanager
    async def around(self, call: Call, path_rules: PathRules) -> AsyncIterator[None]:
        """Raises `Failed`, before the command, if the roots can't be saved."""
        tool, args = call.envelope.body.describe()
        text = str(args.get("command") or " ".join(map(str, args.values())))
        run = Run(change_by(call, f"{tool} {text[:400]}"), path_rules, text)
        try:
            if self._is_current():
                self._begin(run)
            else:
                await self._catch_up(run)
            yield
        finally:
            run.ended = time.time()
            if self._is_current():
                self._end_runs()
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
                self._look()
            self._history.trim()

        await self._history.run(measure)
        self._warn()

    def _is_current(self) -> bool:
        if self._history.busy or self._made_for is not self._path_rules.get(OWNER):
            return False
        return all(tree.is_current() for tree in self._trees)

    async def _catch_up(self, starting: Run | None = None) -> None:
        asked = time.monotonic()

        def work() -> None:
            if self._updated <= asked:  # One update serves all who asked before it began.
                self._update()
            if starting:
                if not self._runs and self._is_behind():  # What changed meanwhile must not pass for this command's.
                    self._history.hold_the_way()
                    self._update()
                self._begin(starting)

        await self._history.run(work)
        self._warn()

    def _is_behind(self) -> bool:
        if self._tool_changes != self._history.performed:
            return True
        return any(tree.may_have_changed(time.time() - self._looked) for tree in self._trees)

    def _look(self) -> None:
        owner, store = self._path_rules.get(OWNER), self._history.store
        if owner is not self._made_for:
            self._drop_trees()
            roots = [root for root in owner.roots if owner.root_of(root) == root]
            store.keep_only(roots)
            store.commit()
            self._trees, self._made_for = [Tree(root, owner.is_protected, self._history) for root in roots], owner
        for tree in self._trees:
            tree.look()
        self._measure()

    def _update(self, changed_by_tool: Collection[str] = ()) -> None:
        began, ended, store = time.monotonic(), [run for run in self._runs if run.ended], self._history.store
        try:
            self._tool_changes = self._history.performed
            self._look()
            self._looked = time.time()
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
        self._updated, self._interrupted = began, None
        self._runs = [run for run in self._runs if run not in ended]
        self._write_running()
        self._measure()
        self._history.trim()

    def _record(self, root: str, steps: list[Step]) -> None:
        store, blamed, shared = self._history.store, dict[tuple[Run, bool], list[Step]](), False
        if self._interrupted and steps:
            title = f"{_title(self._interrupted)} (and all else until Hawser started again)"
            store.add(msgspec.structs.replace(self._interrupted, title=title, unsure=True), steps)
            return
        for step in steps:
            if runs := suspects(self._runs, step.path):
                run = likeliest(runs, step.path[len(root) :])
                blamed.setdefault((run, is_unsure(run, step, self._looked)), []).append(step)
                shared = shared or len(runs) > 1
        for (run, unsure), its_steps in blamed.items():
            change = msgspec.structs.replace(run.change, title=_title(run.change), overlaps=shared, unsure=unsure)
            store.add(change, its_steps)

    def _begin(self, run: Run) -> None:
        run.change.began = time.time()
        self._runs.append(run)
        self._write_running()

    def _end_runs(self) -> None:
        self._runs = [run for run in self._runs if not run.ended]
        self._write_running()

    def _write_running(self) -> None:
        with suppress(OSError):
            self._running.seek(0)
            self._running.write((msgspec.json.encode(self._runs[-1].change) if self._runs else b"") + b"\n")

    def _read_running(self) -> Change | None:
        try:
            return msgspec.json.decode(self._running.readline(), type=Change)
        except msgspec.DecodeError:
            return None

    def _drop_trees(self) -> None:
        for tree in self._trees:
            tree.close()
        self._trees, self._made_for = [], None

    @property
    def _room(self) -> int:
        return int(self._history.max_bytes * SHARE_OF_STORE / max(len(self._trees), 1))

    def _measure(self) -> None:
        too_large = {}
        for tree in self._trees:
            start = f"The root {tree.root} is too large to keep for undo"
            if tree.is_partial:
                too_large[tree.root] = f"{start} (over {MAX_ENTRIES:,} entries that git would not ignore)"
            elif tree.size > self._room:
                too_large[tree.root] = f"{start} (over {size_text(self._room)} that git would not ignore)"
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


def _overlap(a: str, b: str) -> bool:
    return is_within(a, b) or is_within(b, a)
