"""Plans each move and deletion, asks the owner where it must, and carries it out."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from bus_schema.files import Changed
from services.lib.tools import Invalid, Refused
from services.machine.fs import editing, git_config, guarded
from services.machine.fs.access import asks_first, locate, missing
from services.machine.fs.errors import size_text
from services.machine.fs.path_rules import PathRules
from services.machine.fs.paths import ancestors, is_within, real_path
from services.machine.fs.platforms import Folder
from services.machine.fs.states import FileStep, State, missing_folders, state_at, walk_states
from services.machine.undo.checkpoints.scope import REBUILT
from services.machine.undo.file_changes import MAX_ENTRIES, Changer

MAX_LISTED = 200
MAX_COPIED = 1000
"""A folder with more entries is deleted by moving it into the undo store."""
_WITH_HARMLESS_LINKS = {".git", *REBUILT}


@dataclass
class Contents:
    """What lies below a folder."""

    entries: int = 0
    size: int = 0  # It is measured only for a deletion.
    linked: list[os.stat_result] = field(default_factory=list)  # So are these, the files that have other names.
    guarded: bool = False  # The owner's other tools run something in it by themselves.


def delete(changer: Changer, typed: str, recursive: bool) -> Changed:
    path_rules, history = changer.path_rules, changer.history
    real, state = _locate_source(changer, typed)
    if state.kind == "folder" and not recursive and os.listdir(real):
        raise Invalid(f"{typed} is a folder that is not empty. Pass recursive: true to delete all in it.")
    changer.require_open_folder(real)
    contents = check_tree(path_rules, real, [real], history.yield_to_small, changer.require_open_folder)
    first = islice(walk_states(real, state), MAX_LISTED)
    listed = "\n".join(f"delete {path_rules.show(path)}" for path, _ in first)
    if contents.entries >= MAX_LISTED:
        listed += f"\n… and {contents.entries + 1 - MAX_LISTED} more"
    # To keep it would free no room, which is what such a deletion is for.
    frees_room = state.size + contents.size > history.max_bytes and history.store.held.is_disk_low()
    if place := "" if frees_room else _place_in_store(changer, real, contents):
        steps, copied = [FileStep.move(real, place)], []
    else:
        steps, copied = [], [FileStep.at(path, each, None) for path, each in walk_states(real, state)][::-1]
    asks = contents.guarded or asks_first(path_rules, typed, real)
    why_lost = "The disk is nearly full, so what it deletes is not kept for undo" if frees_room else ""
    changer.ask("delete", copied, listed, asks, [contents.size] if place else None, why_lost)
    steps += copied if frees_room else history.save(copied)
    changer.perform(f"delete_file {path_rules.show(real)}", steps)
    inside = f" and the {contents.entries} entries in it" if contents.entries else ""
    return changer.reply(f"Deleted {path_rules.show(real)}{inside}.", real, listed[: editing.MAX_DIFF], steps)


def _place_in_store(changer: Changer, real: str, contents: Contents) -> str:
    """Returns "" where each file is to be kept by itself."""
    history = changer.history
    files = history.settings.now.files
    # A command whose working folder is moved into the home could walk up from there, if the home is mounted for it.
    shown = [real_path(os.path.abspath(os.path.expanduser(root))) for root in files.roots]
    shown += [each.base for each in changer.path_rules.read_allow + changer.path_rules.write_allow]
    is_exposed = changer.path_rules.everywhere or any(is_within(real_path(str(history.home)), top) for top in shown)
    if contents.entries <= MAX_COPIED or is_exposed or not changer.path_rules.root_of(real):
        return ""
    if any(each.st_nlink > 1 + history.store.held.links_to(each) for each in contents.linked):
        return ""  # A write under the file's other name would change it in the store.
    return history.store.held.place_for_tree(real, contents.size)


def move(changer: Changer, src: str, typed: str, overwrite: bool) -> Changed:
    source, state = _locate_source(changer, src)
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
    kind = state.kind
    if (there and there.kind == "folder") or (typed.endswith("/") and kind != "folder"):
        inside = os.path.join(typed, os.path.basename(source))
        verb = "exists as" if there else "names"
        raise Invalid(f"The destination {typed} {verb} a folder. Did you mean {inside}?")
    if there and kind == "link" and real_path(source) == real:
        raise Invalid(f"{src} is a link to {typed}, which the move would destroy. Delete the link instead.")
    if there and not overwrite:
        raise Invalid(f"The destination {typed} exists. Pass overwrite: true to replace it, or name another.")
    changer.history.reserve([real])
    contents = check_tree(changer.path_rules, source, [source, real], changer.history.yield_to_small)
    asks = contents.guarded or asks_first(changer.path_rules, typed, real)
    steps = missing_folders(real) + ([FileStep.at(real, there, None)] if there else [])
    shown = f"{changer.path_rules.show(source)} to {changer.path_rules.show(real)}"
    changer.ask("delete" if there and changer.call.asks_for("delete") else "write", steps, f"move {shown}", asks)
    steps = changer.history.save(steps)
    steps += _move_steps(changer, source, real, state)
    changer.perform(f"move_path {shown}", steps)
    return changer.reply(f"Moved {shown}.", real, f"move {shown}", steps)


def _move_steps(changer: Changer, source: str, real: str, top: State) -> list[FileStep]:
    """Between disks the files go through the undo store. The key's own /tmp counts as one, since nothing keeps it."""
    if _is_one_disk(source, real) and changer.is_scratch([source]) == changer.is_scratch([real]):
        return [FileStep.move(source, real)]
    leaving = changer.history.save([FileStep.at(path, state, None) for path, state in walk_states(source, top)])
    if not all(step.before and step.before.is_restorable for step in leaving):
        limit = size_text(changer.history.max_change_bytes)
        raise Invalid(f"Only plain files of up to {limit} in all are moved between disks. Use a command.")
    return [FileStep.at(real + step.path[len(source) :], None, step.before) for step in leaving] + leaving[::-1]


def _locate_source(changer: Changer, typed: str) -> tuple[str, State]:
    real = locate(changer.path_rules, typed, write=True, follow=False)
    if real == os.path.dirname(real) or any(is_within(root, real) for root in changer.path_rules.fixed):
        raise Refused(f"{typed} is a root, or holds one, and is never moved or deleted. Name what is inside it.")
    state = state_at(real)
    if not state:
        raise missing(changer.path_rules, real, typed)
    changer.history.reserve([real])
    return real, state


def check_tree(
    path_rules: PathRules,
    top: str,
    ends: list[str],
    pause: Callable[[], None] = lambda: None,
    require_removable: Callable[[str], None] | None = None,
) -> Contents:
    """Raises `Refused` unless the key may change `top` and all below it, at each of the paths in `ends`."""
    contents = Contents()
    is_folder = os.path.isdir(top) and not os.path.islink(top)
    named = _names_in_rules(path_rules, ends) if is_folder else None
    if is_folder:
        path_rules.masks_below(top)  # From now on, a secret with an ordinary name is refused too.
    else:
        path_rules.mask_at(top)

    def check(below: str, is_folder: bool) -> None:
        for end in ends:
            path = end + below
            if why := path_rules.refusal(path, write=True, folder=is_folder):
                holder = f"Nothing changed: {path_rules.show(end)} holds " if below else ""
                raise Refused(f"{holder}{path_rules.show(path)}{', which' if below else ''} {why}")
            contents.guarded = contents.guarded or path_rules.asks_to_write(path)
        if len(ends) > 1 and not is_folder:
            path_rules.secrets.note_moved(top + below, next(end for end in ends if end != top) + below)

    check("", is_folder)
    for entries in _listings(top) if is_folder else ():
        pause()
        contents.entries += len(entries)
        if contents.entries >= MAX_ENTRIES:
            shown = path_rules.show(ends[0])
            raise Invalid(f"{shown} holds more than {MAX_ENTRIES:,} entries. Take it in parts, or use a command.")
        if require_removable and entries:
            require_removable(entries[0][0])
            files = [os.lstat(path) for path, _, inner in entries if not inner]
            contents.size += sum(each.st_size for each in files)
            if _WITH_HARMLESS_LINKS.isdisjoint(entries[0][0][len(os.path.dirname(top)) :].split(os.sep)):
                contents.linked += [each for each in files if each.st_nlink > 1]
        # The rules are the same for all files of a folder whose names they do not single out, so one stands for all.
        has_sample = False
        for path, name, inner in entries:
            is_plain = not inner and named is not None and guarded.fold(name) not in named
            is_plain = is_plain and not path_rules.secrets.is_suspect(name)
            if not (is_plain and has_sample):
                pause()
                check(path[len(top) :], inner)
                has_sample = has_sample or is_plain
    return contents


def _names_in_rules(path_rules: PathRules, ends: list[str]) -> set[str] | None:
    """Returns None if the owner's patterns could single out any name."""
    if path_rules.sensitive or not all(map(path_rules.root_of, ends)):
        return None
    repositories = {os.path.join(folder, ".git") for end in ends for folder in ancestors(end)}
    paths = [*path_rules.protected, *path_rules.read_only]
    paths += [*git_config.git_controls(each) for each in repositories if os.path.lexists(each)]
    names = {guarded.fold(os.path.basename(path)) for path in paths}
    return names | {".git", *git_config.GIT_CONTROLS, *guarded.ASK_TO_WRITE}


def _listings(top: str) -> Iterator[list[tuple[str, str, bool]]]:
    """Yields the entries of each folder: path, name, and whether it is a folder too. No link is followed."""
    waiting = [top]
    while waiting:
        path = waiting.pop()
        with Folder(path) as folder, os.scandir(path if folder.fd is None else folder.fd) as listing:
            entries = [(path + os.sep + each.name, each.name, each.is_dir(follow_symlinks=False)) for each in listing]
        yield entries
        waiting += [inner for inner, _, is_folder in entries if is_folder]


def _is_one_disk(source: str, real: str) -> bool:
    above = missing_folders(real)
    return os.stat(os.path.dirname(above[0].path if above else real)).st_dev == os.stat(os.path.dirname(source)).st_dev
