"""Plans each write and edit, asks the owner where it must, and carries it out."""

import hashlib
import os
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from bus_schema.files import Changed
from services.lib.tools import Call, Failed, Invalid, NotFound, Refused
from services.machine.fs import editing, states
from services.machine.fs.access import asks_first, locate, missing, open_file
from services.machine.fs.errors import require_file, size_text
from services.machine.fs.operations import Writer, write_chunks
from services.machine.fs.path_rules import PathRules
from services.machine.fs.reading import MAX_WHOLE, read_whole
from services.machine.fs.states import State, Step, Tail, chunk_name, chunks_of, missing_folders, state_at
from services.machine.fs.text import CONTINUING, SNIFF_BYTES, Encoding, has_invalid_bytes, require_text, text_of
from services.machine.undo.history import History, change_by

MAX_ENTRIES = 250_000
IN_PLACE_BYTES = 1 << 20
"""A larger file is appended to where it lies, so the cost does not follow its size."""
MAX_PREVIEW = 100_000
MIN_MATCH = 8
_CHANGE_MODE = "Ask the owner, or change its mode first."


type Texts = tuple[str, str]  # These are the texts before and after a change.


class Target(NamedTuple):
    typed: str
    real: str
    before: State | None  # None means that no file is there yet.


@dataclass
class Changer:
    """It serves one call, on the history's thread."""

    history: History
    call: Call
    path_rules: PathRules

    def write(self, typed: str, content: str, append: bool, if_match: str | None) -> Changed:
        target = self.target(typed)
        _, real, before = target
        if if_match:
            self.path_rules.check(real, shown=typed)
        elif append and before and before.size > IN_PLACE_BYTES and (tail := _tail_for(target, content)):
            return self._append(target, tail, content)
        old = _read(target) if before and (append or if_match or before.size <= MAX_WHOLE) else None
        if if_match:
            _require_version(old, if_match, typed)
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
        did = "Appended to" if append else "Overwrote"
        version = f", {_version(data)}" if self.path_rules.may_read else ""
        message = f"{did if before else 'Created'} {self.path_rules.show(real)} ({size_text(len(data))}{version})."
        if not append and has_invalid_bytes(was):
            message += " It was not UTF-8, and now is."
        return self._put("write_file", target, old, data, (was, text), message)

    def edit(self, typed: str, old_text: str, new_text: str, every: bool) -> Changed:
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
        return self._put("edit_file", target, old, encoding.encode(text), (was, text), message)

    def target(self, typed: str) -> Target:
        real = locate(self.path_rules, typed, write=True)
        if typed.endswith(("/", os.sep)):
            raise Invalid(f"{typed} names a folder. Name a file in it; missing folders are made.")
        if before := state_at(real):
            require_file(os.lstat(real).st_mode, typed)
            if not os.access(real, os.W_OK):
                raise Refused(f"{typed} is read-only (mode {before.mode:04o}). {_CHANGE_MODE}")
        else:
            self.path_rules.check(real, write=True, shown=typed)
        return Target(typed, real, before)

    def ask(self, action: str, steps: list[Step], preview: str, guarded: bool) -> None:
        """Returns if the change may go ahead."""
        self.history.reserve(states.paths_of(steps))
        for step in steps:
            self.history.yield_to_small()
            path = step.path
            # A glob that allows a file allows the folders that lead to it, unless they are guarded.
            is_new_folder = step.after and step.after.kind == "folder" and not step.before
            if is_new_folder and (self.path_rules.is_read_only(path) or self.path_rules.is_protected(path)):
                self.path_rules.check(path, write=True, folder=True)
            guarded = guarded or self.path_rules.asks_to_write(path)
        limit = self.history.max_change_bytes
        if sum(step.before.size for step in steps if step.before) > limit:
            reason = f"It replaces or deletes more than {size_text(limit)}, which is too large to keep for undo"
            self.call.require_approval(reason, preview, "a file change that can't be undone")
        elif guarded:
            reason = "It changes a file that the owner's other tools run by themselves"
            self.call.require_approval(reason, preview, "a change to a file that tools run")
        elif self.call.asks_for(action):
            self.call.require_approval(f"The owner approves every {action}", preview, action)

    def perform(self, title: str, steps: list[Step], write: Writer | None = None, reverts: str = "") -> None:
        if self.call.stop_reason:  # To prepare a large change takes long.
            raise Failed(f"Stopped before anything changed: {self.call.stop_reason}.")
        self.history.perform(replace(change_by(self.call, title), reverts=reverts), steps, self.path_rules, write)

    def reply(self, message: str, real: str, diff: str, steps: list[Step]) -> Changed:
        whole = all(step.before.is_restorable for step in steps if step.before)
        message += f" Undo id: {self.call.id}" if whole else " Not all of it could be kept for undo."
        return Changed(message, self.path_rules.show(real), diff, whole)

    def _put(self, tool: str, target: Target, old: bytes | None, data: bytes, texts: Texts, message: str) -> Changed:
        typed, real, before = target
        shown = self.path_rules.show(real)
        if data == old and self.path_rules.may_read:
            return Changed(f"{shown} is already so: nothing changed ({_version(data)}).", shown, undoable=False)
        self.require_open_folder(real)
        after = replace(states.replacing(real, before, len(data)), chunks=chunks_of(data, chunk_name))
        steps = [*missing_folders(real), Step.at(real, before, after)]
        preview = editing.diff(*texts, shown, MAX_PREVIEW)
        self.ask("write", steps, preview, asks_first(self.path_rules, typed, real))
        steps = self.history.save(steps)
        kept = steps[-1].before
        if old is not None and kept and kept.chunks is not None and kept.chunks != chunks_of(old, chunk_name):
            raise Failed(f"{typed} was changed by something else just now. Nothing was written; try again.")
        self.perform(f"{tool} {shown}", steps, partial(write_chunks, [data]))
        return self.reply(message + _new_owner(real, before), real, self._diff_for_audit(real, preview), steps)

    def _append(self, target: Target, tail: Tail, content: str) -> Changed:
        typed, real, _ = target
        shown = self.path_rules.show(real)
        steps = [Step(os.fsencode(real), tail=tail)]
        preview = editing.diff("", content, f"{shown} (at its end)", MAX_PREVIEW)
        self.ask("write", steps, preview, asks_first(self.path_rules, typed, real))
        self.perform(f"write_file {shown}", steps)
        message = f"Appended to {shown} ({size_text(tail.start + len(tail.data))})."
        return self.reply(message, real, self._diff_for_audit(real, preview), steps)

    def _diff_for_audit(self, real: str, diff: str) -> str:
        if self.path_rules.has_secret_name(real):
            return ""
        return diff[: editing.MAX_DIFF] + editing.CUT if len(diff) > editing.MAX_DIFF else diff

    def require_open_folder(self, path: str) -> None:
        """This is checked before the first step, so that a deletion does not stop halfway."""
        folder = os.path.dirname(path)
        if not os.access(folder, os.W_OK) and os.path.isdir(folder):
            raise Refused(f"Nothing changed: the folder {self.path_rules.show(folder)} is read-only. {_CHANGE_MODE}")


def _read(target: Target) -> bytes:
    with open_file(target.real, target.typed) as file:
        return read_whole(file, target.typed)


def _tail_for(target: Target, content: str) -> Tail | None:
    """Returns None if the file must be written anew: it has other hard links, or wide characters."""
    typed = target.typed
    with open_file(target.real, typed) as file:
        found = os.fstat(file.fileno())
        head = file.read(SNIFF_BYTES)
        require_text(head, typed)
        if found.st_nlink > 1 or Encoding.of(head).is_wide:
            return None
        file.seek(max(found.st_size - IN_PLACE_BYTES, 0))
        end = Encoding().decode(file.read(IN_PLACE_BYTES).lstrip(CONTINUING), typed)
    return Tail(found.st_size, Encoding().encode(editing.addition(end, content, typed)))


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
