"""Brings the checkpoints up to date around each command, and records what changed meanwhile as that command's."""

import asyncio
import logging
import os
import secrets
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from itertools import groupby

import msgspec

from bus_schema.base import OWNER
from services.lib.runtime.text import one_line
from services.lib.secrets.redact import redact_text
from services.lib.tools import Call, Failed, Part, Toolbox
from services.machine.fs.ignores import is_in_git, stages_the_same
from services.machine.fs.path_rules import PathRules, PathRulesCache
from services.machine.fs.paths import is_among, overlap
from services.machine.fs.states import FileStep
from services.machine.undo.checkpoints import gaps
from services.machine.undo.checkpoints.attribution import Run, author_of, outputs_of
from services.machine.undo.checkpoints.open_files import MAX_OPEN, OpenFiles
from services.machine.undo.checkpoints.tree import Tree
from services.machine.undo.history import History, change_by
from services.machine.undo.store import OUTSIDE, Change, Store

log = logging.getLogger(__name__)

TIDY_SEC = 60
PAUSE_SEC = 5
"""The measuring of the roots rests this long for a command that only reads, whose sandbox must scan the root too."""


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
        self._exposed: list[str] = []
        self._unlinked: list[str] = []
        self._open_files = OpenFiles()
        self._gaps: list[str] = []
        self._warned: list[str] = []
        self._is_saved = False  # This says whether the present trees have been saved once.
        self._wanted = asyncio.Event()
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
        self._open_files.close()
        self._running.close()

    async def why_not_undoable(self, path_rules: PathRules, line: str = "") -> str:
        """Says why a command under these rules could not be undone, or returns ""."""
        if not self._is_current():
            await self._catch_up()
        outputs = outputs_of(line) if self._exposed else ()
        for path in self._exposed if outputs else ():
            if os.path.basename(path) in outputs and path_rules.includes(path, write=True):
                return f"It writes into {path_rules.show(path)}, which is too large to copy for undo"
        reasons = self._too_large.items()
        return next((why for root, why in reasons if any(overlap(root, each) for each in path_rules.roots)), "")

    @asynccontextmanager
    async def around(self, call: Call, path_rules: PathRules, only_reads: bool = False) -> AsyncIterator[Run]:
        """Raises `Failed`, before the command, if the roots can't be saved."""
        tool, args = call.envelope.body.describe()
        text = str(args.get("command") or " ".join(map(str, args.values())))
        run = Run(change_by(call, f"{tool} {text[:400]}"), path_rules, text)
        try:
            if self._is_current():
                self._begin(run)
            elif self._is_saved or not only_reads:
                await self._catch_up(run)
            else:
                self._history.pause_until = time.monotonic() + PAUSE_SEC
            yield run
        finally:
            run.ended = time.time()
            self._history.pause_until = 0
            if not self._is_saved:  # It only read, and did not wait for the first copy. The next command will need it.
                self._wanted.set()
            if self._is_current():
                self._runs = [each for each in self._runs if not each.ended]
                self._follow_runs()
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
                self._measure()
            else:
                self._drop_trees()
                self._history.store.held.set_live(())
            self._history.trim()

        await self._history.run_in_background(measure)
        self._warn()

    async def keep_tidy(self) -> None:
        """Makes the first copy when it is wanted, and lets go of large files that the owner has deleted."""

        def tidy() -> None:
            try:
                if self._history.store.held.may_have_orphans(any(tree.may_have_changed(0) for tree in self._trees)):
                    self._update()
            finally:
                self._history.trim()

        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), TIDY_SEC)
            with suppress(Failed):  # The next command says what is wrong.
                if self._wanted.is_set():
                    await self._catch_up()
                else:
                    await self._history.run(tidy)
            self._wanted.clear()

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
            tree.room.store_bytes = self._history.max_bytes // len(self._trees)
            tree.scan()

    def _update(self, changed_by_tool: Collection[str] = ()) -> None:
        began = time.monotonic()
        ended = [run for run in self._runs if run.ended]
        store = self._history.store
        try:
            self._tool_changes = self._history.performed
            self._scan()
            self._scanned_at = time.time()
            for tree in self._trees:
                steps = [step for step in tree.save() if not is_among(step.path, changed_by_tool)]
                if steps and (self._runs or self._interrupted):
                    steps = [step for step in steps if not _only_refreshes_index(step, store)]
                    self._record(tree, [self._open_files.rescue(step, store.held) for step in steps])
                tree.saves.clear()
                tree.written_as.clear()
                if len(ended) == len(self._runs):
                    tree.forget_left_out()
            store.commit()
        except BaseException:
            store.rollback()
            self._drop_trees()  # They are ahead of the store now, and are read from it again.
            raise
        self._updated = began
        self._is_saved = True
        store.held.set_live({entry.state.held for tree in self._trees for entry in tree.uncopied.values()} - {""})
        self._interrupted = None
        self._runs = [run for run in self._runs if run not in ended]
        self._measure()
        self._follow_runs()
        self._history.trim()

    def _record(self, tree: Tree, steps: list[FileStep]) -> None:
        store = self._history.store
        if self._interrupted and steps:
            title = f"{_title(self._interrupted)} (and all else until Hawser started again)"
            store.add(msgspec.structs.replace(self._interrupted, title=title, unsure=True), steps)
            return
        for each in self._runs:
            each.writes.refresh()
        outside = Change(secrets.token_hex(6), OUTSIDE, OUTSIDE, "saved by somebody else while a command ran")
        # What comes before a rename and what comes after it are stored apart, so that their order holds.
        for _, stage in groupby(steps, lambda step: bool(step.raw_source)):
            by_author: dict[tuple[Run | None, bool], list[FileStep]] = {}
            shared = False
            for step in stage:
                path = tree.written_as.get(step.path, step.path)
                author = author_of(step, path, self._runs, tree.saves.pop(path, 0))
                by_author.setdefault((author.run, author.unsure), []).append(step)
                shared = shared or author.shared
            for (run, unsure), its_steps in by_author.items():
                if run:
                    title = _title(run.change)
                    store.add(
                        msgspec.structs.replace(run.change, title=title, overlaps=shared, unsure=unsure), its_steps
                    )
                    run.steps += its_steps
                else:
                    store.add(outside, its_steps)

    def _begin(self, run: Run) -> None:
        run.change.began = time.time()
        self._runs.append(run)
        self._follow_runs()

    def _follow_runs(self) -> None:
        self._open_files.open(self._unlinked if self._runs else [])
        with suppress(OSError):
            self._running.seek(0)
            self._running.write((msgspec.json.encode(self._runs[-1].change) if self._runs else b"") + b"\n")

    def _drop_trees(self) -> None:
        for tree in self._trees:
            tree.close()
        self._trees = []
        self._trees_rules = None
        self._is_saved = False

    def _measure(self) -> None:
        exposed = [gaps.exposed_files(tree, self._history.store.held) for tree in self._trees]
        self._too_large = {tree.root: why for tree in self._trees if (why := gaps.why_too_large(tree))}
        self._gaps = [*gaps.warnings_for(tree, paths) for tree, paths in zip(self._trees, exposed, strict=True)]
        self._exposed = [*paths for paths in exposed]
        self._unlinked = [*gaps.unlinked_files(tree)[:MAX_OPEN] for tree in self._trees]

    def _warn(self) -> None:
        warnings = self._gaps.copy()
        settings = self._settings.now
        if settings.shell.enabled and (self._path_rules.yolo or settings.files.write_allow):
            warnings.append("What commands change outside the roots can't be undone.")
        if warnings != self._warned:
            self._warned = warnings
            self._toolbox.put("checkpoints", Part(warnings=warnings))


def _only_refreshes_index(step: FileStep, store: Store) -> bool:
    """Even `git status` writes the index again."""
    if not (os.path.basename(step.raw_path) == b"index" and is_in_git(step.path)):
        return False
    indexes = [b"".join(store.content(state)) for state in (step.before, step.after) if state and state.chunks]
    return len(indexes) == 2 and stages_the_same(*indexes)


def _title(change: Change) -> str:
    return one_line(redact_text(change.title))
