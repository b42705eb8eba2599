"""Says what an undo did, would do, or was kept from."""

from itertools import islice

from bus_schema.files import Undone
from services.lib.tools import Failed
from services.machine.fs.states import FileStep
from services.machine.undo.reversal.git_formats import locate
from services.machine.undo.reversal.plan import HOLDS_OTHERS
from services.machine.undo.reversal.request import Reversal

MAX_LINES = 100


def result(reversal: Reversal, passed: list[str]) -> Undone:
    lines = [*passed[:MAX_LINES], *_calls(reversal, "Undid"), *_notes(reversal)]
    if reversal.steps:
        lines.append(f"To redo, undo {reversal.changer.call.id}.")
    return _reply(reversal, lines, _left(reversal))


def preview(reversal: Reversal, passed: list[str], obstacles: list[Failed]) -> Undone:
    actions = dict.fromkeys(f"  {_action(reversal, step)}" for step, _ in reversal.steps)
    lines = [*passed[:MAX_LINES], *_calls(reversal, "Would undo"), *_cut([*actions], 10 * MAX_LINES), *_notes(reversal)]
    lines.append("Nothing was changed, and the undo would be refused." if obstacles else "Nothing was changed.")
    return _reply(reversal, lines, [*map(str, obstacles)] or _left(reversal))


def refusal(reversal: Reversal, obstacles: list[Failed]) -> str:
    lines = [f"Nothing was undone: {obstacles[0]}", *map(str, obstacles[1:])]
    if len(reversal.changes) > 1:
        lines.append("These changes go back together or not at all:")
        lines += _cut([f"  {call} ({changes[0].title})" for call, changes in reversal.changes.items()])
    return "\n".join(lines)


def passed_over(reversal: Reversal) -> list[str]:
    return [_passed(reversal, call) for call in reversal.changes if reversal.staying[call]]


def _passed(reversal: Reversal, call: str) -> str:
    return f"Passed over {call} ({reversal.changes[call][0].title}). {_commits(reversal, call)}"


def _reply(reversal: Reversal, lines: list[str], problems: list[str]) -> Undone:
    paths = [reversal.changer.path_rules.show(path) for path in _outside_git(reversal.plan.touched)[:MAX_LINES]]
    return Undone("\n".join(lines), list(reversal.changes), paths, problems[:MAX_LINES])


def _calls(reversal: Reversal, did: str) -> list[str]:
    lines = []
    for call, changes in reversal.changes.items():
        paths = reversal.named(_outside_git(reversal.paths[call]))
        if call in reversal.partly and not paths:
            continue
        if reversal.staying[call] and not paths:
            lines.append(_passed(reversal, call))
            continue
        part = " part of" if call in reversal.partly else ""
        line = f"{did}{part} {call} ({changes[0].title}): {paths or 'no file needed to change'}."
        if reversal.restored[call]:
            line += f" In git, back as before: {', '.join(reversal.restored[call][:8])}."
        lines.append(f"{line} {_commits(reversal, call)}" if reversal.staying[call] else line)
    return _cut(lines)


def _commits(reversal: Reversal, call: str) -> str:
    staying = f"Commits stay: {', '.join(islice(dict.fromkeys(reversal.staying[call]), 8))}."
    if not reversal.changer.call.caller.is_owner:
        return staying
    return f"{staying} `{reversal.changer.history.undo_command(call)} --commits` takes them back."


def _notes(reversal: Reversal) -> list[str]:
    plan = reversal.plan
    notes = {
        "Later work is kept in": plan.merged,
        "Later work is overwritten in": plan.conflicts if reversal.request.force else [],
        "Put back as last written": plan.altered,
        "Already as before": [path for path in plan.already if not locate(path)],
    }
    lines = [f"{start}: {reversal.named(paths)}." for start, paths in notes.items() if paths]
    return lines + _overlap(reversal)


def _overlap(reversal: Reversal) -> list[str]:
    """Where it is a guess which of several running commands changed a file, the others' changes are named."""
    changes = [*each for each in reversal.changes.values()]
    caller = reversal.changer.call.caller
    began, ended = min(each.began for each in changes), max(each.time for each in changes)
    later = reversal.store.changes(key="" if caller.is_owner else caller.key, since=began)
    in_force = (each for each in later if not each.undone and each.call not in reversal.changes)
    if others := dict.fromkeys(each.call for each in in_force if each.overlaps and each.began < ended):
        return [f"Other commands ran meanwhile; changes put down to them remain: {', '.join(islice(others, 8))}."]
    shared = any(each.overlaps for each in changes)
    return ["Other commands ran meanwhile, and may have made some of these."] if shared else []


def _left(reversal: Reversal) -> list[str]:
    left = dict(reversal.plan.left)
    left[HOLDS_OTHERS] = [path for path in left.get(HOLDS_OTHERS, ()) if not locate(path)]
    return [f"Left as it is, since it {why}: {reversal.named(paths)}." for why, paths in left.items() if paths]


def _action(reversal: Reversal, step: FileStep) -> str:
    show, is_held = reversal.changer.path_rules.show, reversal.store.held.contains
    if step.source:
        if is_held(step.source) or is_held(step.path):
            return f"restore {show(step.path)}" if is_held(step.source) else f"remove  {show(step.source)}"
        return f"move    {show(step.source)} to {show(step.path)}"
    if (place := locate(step.path)) and place[1]:
        name = place[1].partition("/")[0]
        path = step.path if name == "refs" else step.path[: len(place[0]) + 1 + len(name)]
        return f"{'restore' if step.after or name != 'refs' else 'remove '} {show(path)}"
    if step.path in reversal.plan.merged:
        return f"merge   {show(step.path)}"
    return f"{'restore' if step.after or step.tail else 'remove '} {show(step.path)}"


def _outside_git(paths: list[str]) -> list[str]:
    """A repository's own folder is named in place of all that is in it."""
    return list(dict.fromkeys(place[0] if (place := locate(path)) else path for path in paths))


def _cut(lines: list[str], most: int = MAX_LINES) -> list[str]:
    return [*lines[:most], f"… and {len(lines) - most} more."] if len(lines) > most else lines
