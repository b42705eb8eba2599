"""Plans each move and deletion, asks the owner where it must, and carries it out."""

import os
from itertools import islice

from bus_schema.files import Changed
from services.lib.tools import Invalid, Refused
from services.machine.fs import editing, states
from services.machine.fs.access import asks_first, locate, missing
from services.machine.fs.errors import size_text
from services.machine.fs.paths import is_within, real_path
from services.machine.fs.states import State, Step, missing_folders, state_at
from services.machine.undo.file_changes import MAX_ENTRIES, Changer

type Entries = list[tuple[str, State]]


def delete(changer: Changer, typed: str, recursive: bool) -> Changed:
    real, entries = _entries_to_remove(changer, typed, recursive, deleting=True)
    steps = [Step.at(path, state, None) for path, state in reversed(entries)]
    listed = "\n".join(f"delete {changer.path_rules.show(path)}" for path, _ in entries[:200])
    if len(entries) > 200:
        listed += f"\n… and {len(entries) - 200} more"
    changer.ask("delete", steps, listed, asks_first(changer.path_rules, typed, real))
    inside = f" and the {len(entries) - 1} entries in it" if len(entries) > 1 else ""
    steps = changer.history.save(steps)
    changer.perform(f"delete_file {changer.path_rules.show(real)}", steps)
    return changer.reply(f"Deleted {changer.path_rules.show(real)}{inside}.", real, listed[: editing.MAX_DIFF], steps)


def move(changer: Changer, src: str, typed: str, overwrite: bool) -> Changed:
    source, entries = _entries_to_remove(changer, src)
    real = locate(changer.path_rules, typed, write=True, follow=False)
    if real == source:  # On a case-blind disk, or for an accent, the new spelling is the point.
        real = os.path.join(os.path.dirname(source), os.path.basename(os.path.normpath(typed)))
        if real == source or not os.path.lexists(real) or not os.path.samestat(os.lstat(real), os.lstat(source)):
            raise Invalid(f"{src} and {typed} are the same. Name another destination.")
        there = None
    else:
        there = state_at(real)
    if is_within(real, source):
        raise Invalid(f"{src} can't be moved into itself. Name another destination.")
    kind = entries[0][1].kind
    if (there and there.kind == "folder") or (typed.endswith("/") and kind != "folder"):
        inside = os.path.join(typed, os.path.basename(source))
        verb = "exists as" if there else "names"
        raise Invalid(f"The destination {typed} {verb} a folder. Did you mean {inside}?")
    if there and kind == "link" and real_path(source) == real:
        raise Invalid(f"{src} is a link to {typed}, which the move would destroy. Delete the link instead.")
    if there and not overwrite:
        raise Invalid(f"The destination {typed} exists. Pass overwrite: true to replace it, or name another.")
    changer.history.reserve([real])
    guarded = asks_first(changer.path_rules, typed, real)
    for path, state in entries:
        changer.history.yield_to_small()
        arrival = real + path[len(source) :]
        changer.path_rules.check(arrival, write=True, folder=state.kind == "folder")
        guarded = guarded or changer.path_rules.asks_to_write(path) or changer.path_rules.asks_to_write(arrival)
    steps = missing_folders(real) + ([Step.at(real, there, None)] if there else [])
    shown = f"{changer.path_rules.show(source)} to {changer.path_rules.show(real)}"
    changer.ask("delete" if there and changer.call.asks_for("delete") else "write", steps, f"move {shown}", guarded)
    steps = changer.history.save(steps)
    steps += _move_steps(changer, source, real, entries)
    changer.perform(f"move_path {shown}", steps)
    return changer.reply(f"Moved {shown}.", real, f"move {shown}", steps)


def _move_steps(changer: Changer, source: str, real: str, entries: Entries) -> list[Step]:
    """Between disks the files go through the undo store."""
    if _is_one_disk(source, real):
        return [Step.move(source, real)]
    leaving = changer.history.save([Step.at(path, state, None) for path, state in entries])
    if not all(step.before and step.before.is_restorable for step in leaving):
        limit = size_text(changer.history.max_change_bytes)
        raise Invalid(f"Only plain files of up to {limit} in all are moved between disks. Use a command.")
    return [Step.at(real + step.path[len(source) :], None, step.before) for step in leaving] + leaving[::-1]


def _entries_to_remove(
    changer: Changer, typed: str, recursive: bool = True, deleting: bool = False
) -> tuple[str, Entries]:
    """Returns what a move or a deletion takes away. The key must be allowed to change every entry of it."""
    real = locate(changer.path_rules, typed, write=True, follow=False)
    if real == os.path.dirname(real) or any(is_within(root, real) for root in changer.path_rules.fixed):
        raise Refused(f"{typed} is a root, or holds one, and is never moved or deleted. Name what is inside it.")
    state = state_at(real)
    if not state:
        raise missing(changer.path_rules, real, typed)
    entries: Entries = []
    changer.history.reserve([real])
    for path, each in islice(states.walk_states(real, state), MAX_ENTRIES + 1):
        changer.history.yield_to_small()
        if entries and not recursive:
            raise Invalid(f"{typed} is a folder that is not empty. Pass recursive: true to delete all in it.")
        if why := changer.path_rules.refusal(path, write=True, folder=each.kind == "folder"):
            raise Refused(f"Nothing changed: {typed} holds {changer.path_rules.show(path)}, which {why}")
        if deleting:
            changer.require_open_folder(path)
        entries.append((path, each))
    if len(entries) > MAX_ENTRIES:
        raise Invalid(f"{typed} holds more than {MAX_ENTRIES:,} entries. Take it in parts, or use a command.")
    return real, entries


def _is_one_disk(source: str, real: str) -> bool:
    above = missing_folders(real)
    return os.stat(os.path.dirname(above[0].path if above else real)).st_dev == os.stat(os.path.dirname(source)).st_dev
