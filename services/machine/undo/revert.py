"""Takes changes back, all together or not at all. An undo is a change like any other, so it can be taken back too."""

import os
import sqlite3
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from bus_schema.files import PreviewUndo, Undo, Undone, UndoSelected
from services.lib.runtime.text import one_line
from services.lib.tools import Failed, NotFound
from services.machine.fs.states import FileStep, is_same, state_at
from services.machine.undo.file_changes import Changer
from services.machine.undo.reversal import report
from services.machine.undo.reversal.git_formats import locate
from services.machine.undo.reversal.plan import Plan
from services.machine.undo.reversal.request import Reversal
from services.machine.undo.selection import chosen_calls, is_for_the_last

PART = "part-of-"
"""An undo of some files names the call with this in front, since the rest of that call stays in force."""


def undo(changer: Changer, request: Undo) -> Undone:
    if not isinstance(request, UndoSelected):
        request = UndoSelected(**msgspec.structs.asdict(request))
    reversal, passed = _reversal_for(changer, request)
    steps: list[FileStep] = []
    if not (obstacles := reversal.obstacles()):
        steps = _with_contents(changer, reversal.steps)
        obstacles = _unsaved(reversal, steps)
    if isinstance(request, PreviewUndo):
        return report.preview(reversal, passed, obstacles)
    if obstacles:
        raise type(obstacles[0])(report.refusal(reversal, obstacles))
    if steps:
        _ask(reversal, steps)
        _perform(reversal, steps)
    with suppress(sqlite3.OperationalError):  # The files are back. Undoing it again would find nothing to do.
        for call in _finished(reversal):
            reversal.store.mark_undone(call, True)
        reversal.store.commit()
    return report.result(reversal, passed)


def _reversal_for(changer: Changer, request: UndoSelected) -> tuple[Reversal, list[str]]:
    """Returns the plan, and a line for each later call that was passed over since its commits stay."""
    caller = changer.call.caller
    calls = chosen_calls(changer.history.store, request, "" if caller.is_owner else caller.key)
    passed: list[str] = []
    for chosen in ([call] for call in calls) if is_for_the_last(request) else filter(None, [calls]):
        reversal = Reversal(changer, request, chosen)
        if not reversal.is_empty or not (is_for_the_last(request) or request.only):
            return reversal, passed
        passed += report.passed_over(reversal)
    whose = f" by the key {one_line(request.key, 60)}" if request.key else ""
    when = "" if request.since is None else " from that time"
    what = f" to {one_line(', '.join(request.only), 300)}" if request.only else ""
    nothing = f"There is no change{what}{whose if caller.is_owner else ' by this key'} left to undo{when}."
    raise NotFound("\n".join([*passed[: report.MAX_LINES], nothing]))


def _finished(reversal: Reversal) -> list[str]:
    """A call that only made commits, which stay, is still in force."""
    done = (call for call in reversal.changes if reversal.paths[call] or not reversal.staying[call])
    return [call for call in done if call not in reversal.partly]


def _ask(reversal: Reversal, steps: list[FileStep]) -> None:
    changer, title = reversal.changer, reversal.title
    if reversal.doubtful:
        reason = "It discards what was saved while a command ran, which may include the owner's own edits"
        preview = f"undo {title}: {reversal.named(reversal.doubtful, 200)}"
        changer.call.require_approval(reason, preview, "an undo of a long command")
    deletes = changer.call.asks_for("delete") and any(step.before and not step.after for step in steps)
    guarded = reversal.is_guarded or any(changer.path_rules.asks_to_write(step.source) for step in steps if step.source)
    preview = f"undo {title}: {reversal.named(reversal.plan.touched, 200)}"
    if changer.call.caller.is_owner:  # Only the owner may make a repository's own folders again.
        steps = [step for step in steps if not locate(step.path)]
    changer.ask("delete" if deletes else "write", steps, preview, guarded)


def _unsaved(reversal: Reversal, saved: list[FileStep]) -> list[Failed]:
    """Says what the steps would replace without the store having it. Not even force removes a last copy."""
    lost, changed = [], []
    for step, (planned, origin) in zip(saved, reversal.steps, strict=True):
        if not (step.before and planned.before):
            continue
        if origin and not is_same(state_at(origin), planned.before):
            changed.append(origin)
        elif not reversal.store.has(step.before) and not _changes_only_mode(step):
            lost.append(step.path)
    if changed:
        return [Failed(f"{reversal.named(changed)} changed just now. Try again.")]
    cause = f"It would remove the only copy of {reversal.named(lost)}, which can't be kept for a redo."
    return [Failed(f"{cause} Move that away first, or leave it as it is with `--keep PATH`.")] if lost else []


def _with_contents(changer: Changer, planned: list[tuple[FileStep, str]]) -> list[FileStep]:
    """A file is read where it lies now, which is not its step's path if a move comes first."""
    present = [
        FileStep.at(origin, step.before, step.after) if origin and step.before else step for step, origin in planned
    ]
    saved = changer.history.save(present, pass_unreadable=True)
    return [replace(step, before=each.before) for (step, _), each in zip(planned, saved, strict=True)]


def _changes_only_mode(step: FileStep) -> bool:
    """A file whose mode was taken away can't be read, but its size and time show that it holds the same."""
    before, after = step.before, step.after
    return bool(
        before and after and (before.kind, before.size, before.modified) == ("file", after.size, after.modified)
    )


def _perform(reversal: Reversal, steps: list[FileStep]) -> None:
    changer = reversal.changer
    for step in steps:
        if os.path.basename(step.path) == ".gitignore":  # What git ignores decides what is a secret.
            changer.path_rules.masks_below(os.path.dirname(step.path))
    finished = set(_finished(reversal))
    reverts = " ".join(call if call in finished else PART + call for call in reversal.changes)
    try:
        changer.perform(f"undo {reversal.title}"[:200], steps, reverts=reverts)
    except Failed as error:
        if _roll_back(changer):
            cause = str(error).rpartition(". ")[0]
            raise Failed(f"Nothing was undone, and all is as it was: {cause}.") from error
        raise


def _roll_back(changer: Changer) -> bool:
    """Takes back the first steps of an undo that failed midway. Where that fails too, they stay on record."""
    history, store = changer.history, changer.history.store
    done = list(store.changes(changer.call.id))
    plan = Plan(store, history.yield_to_small)
    with suppress(Failed, OSError, sqlite3.OperationalError):
        for change in done:
            plan.take_back(store.steps(change), lambda steps: steps)
        if not done or plan.conflicts or plan.left:
            return False
        history.perform(done[0], _with_contents(changer, plan.disk.steps), changer.path_rules)
        for change in list(store.changes(changer.call.id)):
            store.remove(change.seq)
        store.commit()
        return True
    return False
