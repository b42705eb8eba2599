"""Plans each write and edit, asks the owner where it must, and carries it out."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from msgspec.structs import replace

from bus_schema.files import Changed
from services.lib.tools import Call, Failed, Invalid, NotFound, Refused
from services.machine.fs import editing, states
from services.machine.fs.access import asks_first, locate, missing, open_file
from services.machine.fs.errors import require_file, size_text
from services.machine.fs.operations import Update, Writer
from services.machine.fs.path_rules import IS_SECRET, PathRules
from services.machine.fs.paths import is_within
from services.machine.fs.reading import MAX_WHOLE, read_whole
from services.machine.fs.states import FileStep, State, Tail, chunks_of, missing_folders, state_at
from services.machine.fs.text import CONTINUING, SNIFF_BYTES, Encoding, has_invalid_bytes, require_text, text_of
from services.machine.fs.updates import Addition, Outdated, Replacement, Stamp, stamp_of
from services.machine.fs.view import View
from services.machine.fs.writers import programs_writing
from services.machine.undo.history import History, change_by
from services.machine.undo.last_read import LastRead

MAX_ENTRIES = 250_000
MAX_APPENDED_WHOLE = 1 << 20
"""Of an append to a larger file only the addition is stored, so the cost does not follow the file's size."""
RETRY_PAUSES_SEC = (0, 0, 0.002, 0.01, 0.03)
MAX_PREVIEW = 100_000
MIN_MATCH = 8
_CHANGE_MODE = "Ask the owner, or change its mode first."


type How = Literal["overwrite", "append", "edit"]
type Texts = tuple[str, str]  # These are the texts before and after a change.


class Destination(NamedTuple):
    typed: str
    real: str
    before: State | None  # None means that no file is there yet.
    stamp: Stamp | None = None
    other_links: int = 0


@dataclass
class Changer:
    """It serves one call, on the history's thread."""

    history: History
    call: Call
    path_rules: PathRules
    last_read: LastRead

    def write(self, typed: str, content: str, append: bool, if_match: str | None) -> Changed:
        # An overwrite is not tried again after a save, which it would discard unseen.
        return _retried(partial(self._write, typed, content, append, if_match), typed, after_saves=append)

    def edit(self, typed: str, old_text: str, new_text: str, every: bool) -> Changed:
        return _retried(partial(self._edit, typed, old_text, new_text, every), typed, after_saves=True)

    def _write(self, typed: str, content: str, append: bool, if_match: str | None) -> Changed:
        target = self.target(typed)
        real, before = target.real, target.before
        if if_match:
            self.path_rules.check(real, shown=typed)
            _require_version(_read(target) if before else None, if_match, typed)
        # Another name of the file could lie beyond the key's reach, so such a file is written anew.
        if append and not target.other_links and before and before.size > MAX_APPENDED_WHOLE:
            return self._append_to_large(target, _tail_for(target, content), content)
        old = _read(target) if before and (append or before.size <= MAX_WHOLE) else None
        encoding = Encoding.of(old or b"")
        if append and old:
            require_text(old, typed)
            was = encoding.decode(old, typed)
            text = was + editing.addition(was, content, typed)
        else:
            decoded = text_of(old or b"")
            was = "(binary)" if decoded is None else decoded
            text = content.removeprefix("\ufeff") if encoding.mark else content
        data = encoding.encode(text)
        if before and not (append or if_match) and data != old:
            self._require_seen(target, old)
        did = "Appended to" if append else "Overwrote"
        version = f", {_version(data)}" if self.path_rules.may_read else ""
        message = f"{did if before else 'Created'} {self.path_rules.show(real)} ({size_text(len(data))}{version})."
        if not append and has_invalid_bytes(was):
            message += " It was not UTF-8, and now is."
        return self._put("append" if append else "overwrite", target, old, data, (was, text), message)

    def _edit(self, typed: str, old_text: str, new_text: str, every: bool) -> Changed:
        target = self.target(typed)
        if not target.before:
            raise missing(self.path_rules, target.real, typed)
        if not self.path_rules.may_read:  # Whether `old` is found tells what the file holds.
            raise Refused("edit_file needs the grant 'read' too. Use write_file, or ask the owner for a key with both.")
        old = _read(target)
        require_text(old, typed)
        encoding = Encoding.of(old)
        was = encoding.decode(old, typed)
        text, count = editing.replace(was, old_text, new_text, every, typed)
        message = f"Edited {self.path_rules.show(target.real)}: {count} {'place' if count == 1 else 'places'}."
        return self._put("edit", target, old, encoding.encode(text), (was, text), message)

    def _require_seen(self, target: Destination, now: bytes | None) -> None:
        """Refuses once to overwrite a file that has changed since this key read or wrote it."""
        key, real = self.call.caller.key, target.real
        if not self.last_read.is_outdated(key, real, target.stamp, now):
            return
        seen = self.last_read.content(key, real)
        self.last_read.note(key, real, target.stamp, now)
        refusal = f"Nothing was written: {target.typed} has changed since you last read or wrote it."
        was, text = (None if data is None else text_of(data) for data in (seen, now))
        if was is None or text is None or not self.path_rules.may_read or self.path_rules.has_secret_name(real):
            raise Failed(f"{refusal} Read it again, or repeat the call to overwrite it.")
        changes = editing.diff(was, text, self.path_rules.show(real))
        raise Failed(f"{refusal} Work this change into yours, or repeat the call to overwrite it:\n{changes}")

    def target(self, typed: str) -> Destination:
        real = locate(self.path_rules, typed, write=True)
        if typed.endswith(("/", os.sep)):
            raise Invalid(f"{typed} names a folder. Name a file in it; missing folders are made.")
        if not state_at(real):
            self.path_rules.check(real, write=True, shown=typed)
            return Destination(typed, real, None)
        found = os.lstat(real)
        require_file(found.st_mode, typed)
        if self.path_rules.mask_at(real, found=found):
            raise Refused(f"{typed} {IS_SECRET}")
        before = states.state_of(real, found)
        if not os.access(real, os.W_OK):
            raise Refused(f"{typed} is read-only (mode {before.mode:04o}). {_CHANGE_MODE}")
        ours = self.history.store.held.links_to(found) if found.st_nlink > 1 else 0
        return Destination(typed, real, before, stamp_of(found), found.st_nlink - 1 - ours)

    def ask(
        self,
        action: str,
        steps: list[FileStep],
        preview: str,
        guarded: bool,
        discarded: object = None,
        why_lost: str = "",
    ) -> None:
        """Returns if the change may go ahead.

        An approval holds only while the files that would go stay as they are. `discarded` stands for their contents,
        where the caller knows more than their sizes and times. `why_lost` says why they will not be kept, if so.
        """
        if discarded is None:
            replaced = (step.before for step in steps if step.before and step.before.kind == "file")
            discarded = [(state.size, state.modified) for state in replaced]
        require_approval = partial(self.call.require_approval, unseen=discarded)
        self.history.reserve(states.paths_of(steps))
        for step in steps:
            self.history.yield_to_small()
            path = step.path
            # A glob that allows a file allows the folders that lead to it, unless they are guarded.
            is_new_folder = step.after and step.after.kind == "folder" and not step.before
            if is_new_folder:
                self._require_root(path)
            if is_new_folder and (self.path_rules.is_read_only(path) or self.path_rules.is_protected(path)):
                self.path_rules.check(path, write=True, folder=True)
            guarded = guarded or self.path_rules.asks_to_write(path)
        limit = self.history.max_change_bytes
        if not why_lost and self.history.bytes_to_copy(steps) > limit:
            why_lost = f"It replaces or deletes more than {size_text(limit)}, which is too large to keep for undo"
        if why_lost:
            require_approval(why_lost, preview, "a file change that can't be undone")
        elif guarded:
            reason = "It changes a file that the owner's other tools run by themselves"
            require_approval(reason, preview, "a change to a file that tools run")
        elif self.call.asks_for(action):
            require_approval(f"The owner approves every {action}", preview, action)

    def perform(
        self, title: str, steps: list[FileStep], write: Writer | Update | None = None, reverts: str = ""
    ) -> None:
        if self.call.stop_reason:  # To prepare a large change takes long.
            raise Failed(f"Stopped before anything changed: {self.call.stop_reason}.")
        self.history.perform(replace(change_by(self.call, title), reverts=reverts), steps, self.path_rules, write)
        if self.is_scratch(states.paths_of(steps)):
            for change in list(self.history.store.changes(self.call.id)):
                self.history.store.remove(change.seq)
            self.history.store.commit()
        if not isinstance(write, Update):  # The key knows that it moved, deleted or put back these files.
            self.last_read.forget(self.call.caller.key, states.paths_of(steps))

    def reply(self, message: str, real: str, diff: str, steps: list[FileStep]) -> Changed:
        if self.is_scratch(states.paths_of(steps)):
            return Changed(message, self.path_rules.show(real), diff, undoable=False)
        whole = all(step.before.is_restorable for step in steps if step.before)
        message += f" Undo id: {self.call.id}" if whole else " Not all of it could be kept for undo."
        return Changed(message, self.path_rules.show(real), diff, whole)

    def _put(
        self, how: How, target: Destination, old: bytes | None, data: bytes, texts: Texts, message: str
    ) -> Changed:
        typed, real, before, stamp, other_links = target
        key, shown = self.call.caller.key, self.path_rules.show(real)
        if data == old and self.path_rules.may_read:
            return Changed(f"{shown} is already so: nothing changed ({_version(data)}).", shown, undoable=False)
        after = states.replacing(real, before, len(data))
        update: Update = Replacement(data, after, stamp, old)
        if how == "append" and not other_links and stamp and old is not None:
            update = Addition(data[len(old) :], stamp)
        else:
            self.require_open_folder(real)
        folders = missing_folders(real)
        preview = editing.diff(*texts, shown, MAX_PREVIEW)
        # An edit or an append keeps what the preview leaves out, so a save there needs no new approval.
        discarded = (stamp if old is None else _version(old)) if how == "overwrite" else ()
        guarded = asks_first(self.path_rules, typed, real)
        self.ask("write", [*folders, FileStep.at(real, before, after)], preview, guarded, discarded)
        after = replace(after, chunks=chunks_of(data, self.history.store.put_chunk))
        steps = self.history.save([*folders, FileStep.at(real, before, after)])
        knows_all = how == "overwrite" or not (before and self.last_read.is_outdated(key, real, stamp, old))
        self.path_rules.secrets.note_written(real, data)
        self.perform(f"{'edit_file' if how == 'edit' else 'write_file'} {shown}", steps, update)
        if knows_all:
            self.last_read.note(key, real, None, data)
        message += _new_owner(real, before) + _links_left_behind(other_links)
        return self.reply(message, real, self._diff_for_audit(real, preview), steps)

    def _append_to_large(self, target: Destination, tail: Tail, content: str) -> Changed:
        typed, real, _, stamp, _ = target
        assert stamp
        key, shown = self.call.caller.key, self.path_rules.show(real)
        steps = [FileStep(os.fsencode(real), tail=tail)]
        preview = editing.diff("", content, f"{shown} (at its end)", MAX_PREVIEW)
        self.ask("write", steps, preview, asks_first(self.path_rules, typed, real))
        self.perform(f"write_file {shown}", steps, Addition(tail.data, stamp))
        if not self.last_read.is_outdated(key, real, stamp, None):
            self.last_read.forget(key, [real])
        message = f"Appended to {shown} ({size_text(tail.start + len(tail.data))})."
        return self.reply(message, real, self._diff_for_audit(real, preview), steps)

    def is_scratch(self, paths: Iterable[str]) -> bool:
        """Commands change the key's own /tmp unrecorded, so a record of it would only stand in an undo's way."""
        view = self.path_rules
        return isinstance(view, View) and all(map(view.is_in_own_tmp, paths))

    def _require_root(self, new_folder: str) -> None:
        """A root that was renamed or unmounted must not come back empty."""
        fixed = self.path_rules.fixed
        root = next((root for root in fixed if is_within(root, new_folder)), "")
        if root and not any(is_within(os.path.dirname(new_folder), each) for each in fixed):
            raise Refused(f"Nothing changed: the root {root} is missing. Ask the owner to put it back.")

    def _diff_for_audit(self, real: str, diff: str) -> str:
        if self.path_rules.has_secret_name(real):
            return ""
        return diff[: editing.MAX_DIFF] + editing.CUT if len(diff) > editing.MAX_DIFF else diff

    def require_open_folder(self, path: str) -> None:
        """This is checked before the first step, so that a deletion does not stop halfway."""
        folder = os.path.dirname(path)
        if not os.access(folder, os.W_OK) and os.path.isdir(folder):
            raise Refused(f"Nothing changed: the folder {self.path_rules.show(folder)} is read-only. {_CHANGE_MODE}")


def _retried(attempt: Callable[[], Changed], typed: str, after_saves: bool) -> Changed:
    """Plans a change anew when a save got in before it, or was still being written."""
    pauses = iter(RETRY_PAUSES_SEC)
    while True:
        try:
            return attempt()
        except Failed as error:
            cause = error.__cause__
            if not isinstance(cause, Outdated):
                raise
            pause = next(pauses, None)
            if pause is None or not after_saves:
                raise Failed(f"Nothing was written: {typed} {_why_outdated(cause)}") from None
            time.sleep(pause)


def _why_outdated(error: Outdated) -> str:
    program = programs_writing([error.open_file]).get(error.open_file) if error.open_file else None
    if not program:
        return "was changed by something else just now. Read it, and try again."
    return (
        f"is open for writing in {program}, whose later writes would be lost. Append to it, or wait until it is closed."
    )


def _read(target: Destination) -> bytes:
    with open_file(target.real, target.typed) as file:
        if target.stamp and os.fstat(file.fileno()).st_ino != target.stamp[0]:  # What lies there now may be a secret.
            raise Failed(f"{target.typed} was replaced.") from Outdated()
        return read_whole(file, target.typed)


def _tail_for(target: Destination, content: str) -> Tail:
    """Reads only the file's start and end, for its encoding and its line ends."""
    typed = target.typed
    with open_file(target.real, typed) as file:
        size = os.fstat(file.fileno()).st_size
        head = file.read(SNIFF_BYTES)
        require_text(head, typed)
        encoding = Encoding(codec=Encoding.of(head).codec)
        file.seek(max(size - MAX_APPENDED_WHOLE, 0) // 4 * 4)
        end = file.read(size - file.tell())
    text = end.decode(encoding.codec, "replace") if encoding.is_wide else encoding.decode(end.lstrip(CONTINUING), typed)
    return Tail(size, encoding.encode(editing.addition(text, content, typed)))


def _links_left_behind(count: int) -> str:
    if not count:
        return ""
    return f" Its {count} other hard {'link keeps' if count == 1 else 'links keep'} the old content."


def _new_owner(real: str, before: State | None) -> str:
    now = state_at(real)
    if before and before.owner and now and now.owner and now.owner[0] != before.owner[0]:
        return f" It was user {before.owner[0]}'s, and is now user {now.owner[0]}'s: only root may give a file away."
    return ""


def _version(data: bytes) -> str:
    return f"sha256 {hashlib.sha256(data).hexdigest()[:16]}"


def _require_version(data: bytes | None, wanted: str, typed: str) -> None:
    wanted = wanted.lower().removeprefix("sha256").strip(' :"')
    if len(wanted) < MIN_MATCH:
        raise Invalid(f"if_match is the file's sha256 (at least {MIN_MATCH} digits), as file_info gives it.")
    if data is None:
        raise NotFound(f"{typed} does not exist, so if_match fails. Leave it out to create the file.")
    if not hashlib.sha256(data).hexdigest().startswith(wanted):
        raise Failed(f"{typed} has changed: it is now {_version(data)}. Nothing was written; read it again.")
