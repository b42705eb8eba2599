"""One comparison: chooses the changes, and gives their files and their patch in pages."""

import os
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO

from bus_schema.diff import DiffFiles, DiffPage, FileChange, ListDiff, ReadDiff, Selection
from bus_schema.files import UndoSelected
from services.lib.runtime.text import one_line
from services.lib.tools import Invalid, NotFound
from services.lib.tools.call import digest
from services.machine.fs.guarded import fold
from services.machine.fs.ignores import is_in_git
from services.machine.fs.path_rules import PathRules
from services.machine.fs.paths import absolute, entry_path, is_among
from services.machine.fs.secrets.redacting import has_credentials
from services.machine.fs.secrets.rules import MAX_CHECKED_BYTES
from services.machine.fs.states import FileStep
from services.machine.fs.text import CONTINUING, text_of
from services.machine.undo.diff.contents import NotKept, StoreReader, Version
from services.machine.undo.diff.net_change import is_same, net_change
from services.machine.undo.diff.patch import Section, as_readable, count_lines, split_by_kind, write_section
from services.machine.undo.diff.tracing import FileHistory, Tracer
from services.machine.undo.selection import chosen_calls, is_for_the_last
from services.machine.undo.store import Change, Store

MAX_PAGE = 1 << 20
MAX_LISTED = 1000
MAX_NAMED = 5
PAGE_SEC = 1
"""A page ends early once it has taken this long."""
NOT_KEPT = "is left out, since its content was not kept"
WITHHELD = "is left out, since this machine's rules let nobody on the bridge read it"
CHANGES_GIT = "Git's own data changed too (commits, branches or the index), which no diff shows."
FOLDER_GONE = "The files of a large deleted folder are not listed, since it was put back or is no longer kept."


@dataclass
class _Part:
    """The patch of one file, which waits in `data` while its pages are read."""

    name: tuple[int, bool]
    data: IO[bytes]
    remark: str


class Review:
    """Only one thread may use it at a time."""

    def __init__(
        self, selection: Selection, reader: StoreReader, path_rules: PathRules, home: Path, joined: bool
    ) -> None:
        """A `joined` machine has the last word on what leaves it, so it withholds what no agent may read."""
        self._reader = reader
        self._path_rules = path_rules
        self._home = home
        self._to_present = not selection.call and bool(selection.key or selection.since is not None)
        self._part: _Part | None = None
        self._joined = joined
        chosen = reader.ask(lambda store: _choose(store, selection))
        self._calls = list(dict.fromkeys(change.call for change in chosen))
        self._notes: set[str] = set()
        histories = self._trace(chosen)
        wanted = {entry_path(absolute(typed, next(iter(path_rules.roots), os.sep))) for typed in selection.paths}
        self._files = [each for each in histories if not wanted or any(is_among(path, wanted) for path in _ends(each))]
        self._base = _base([*_ends(each) for each in self._files], path_rules)
        self.version = digest(selection, [change.seq for change in chosen], len(self._files))

    def close(self) -> None:
        if self._part:
            self._part.data.close()
            self._part = None

    def _trace(self, chosen: list[Change]) -> list[FileHistory]:
        numbers = {change.seq for change in chosen}
        first = min(numbers)
        changes = chosen
        # A rename or an append records no content, so only the later changes and the disk can tell it.
        if self._to_present or any(step.source or step.tail for change in chosen for step in self._steps(change)):
            changes = self._reader.ask(lambda store: [each for each in store.changes() if each.seq >= first])
        tracer = Tracer(self._reader, self._to_present)
        for change in changes:
            is_chosen = change.seq in numbers
            for step in reversed(self._expanded(change, is_chosen)):
                if is_chosen and (is_in_git(step.path) or is_in_git(step.source)):
                    self._notes.add(CHANGES_GIT)
                if step.source or not is_in_git(step.path):
                    tracer.step_back(step, change if is_chosen else None)
        return [history for history in tracer.histories() if not any(map(is_in_git, _ends(history)))]

    def _steps(self, change: Change) -> list[FileStep]:
        return self._reader.ask(lambda store: store.steps(change))

    def _expanded(self, change: Change, is_chosen: bool) -> list[FileStep]:
        """A large folder that was deleted is one step, and only the store's copy of it names its files."""
        steps = self._steps(change)
        ends = (end for step in steps if step.source for end in (step.source, step.path))
        gone = self._reader.ask(
            lambda store: any(store.held.contains(end) and not os.path.lexists(end) for end in ends)
        )
        if gone and is_chosen:
            self._notes.add(FOLDER_GONE)
        return self._reader.ask(lambda store: store.expand(steps))

    def list_files(self, request: ListDiff) -> DiffFiles:
        self._require_file(request.start)
        page = DiffFiles(self.version, _text(self._base), len(self._files))
        give_up = time.monotonic() + PAGE_SEC
        for history in self._files[request.start : request.start + min(request.limit, MAX_LISTED)]:
            page.files.append(self._describe(history))
            if time.monotonic() > give_up:
                break
        if not request.start:
            page.calls = self._calls
            page.notes = sorted(self._notes) + self._unsure_note()
        return page

    def _unsure_note(self) -> list[str]:
        paths = [history.new_path for history in self._files if history.unsure]
        more = f" and {len(paths) - MAX_NAMED} more" if len(paths) > MAX_NAMED else ""
        names = ", ".join(map(self._path_rules.show, paths[:MAX_NAMED])) + more
        return [f"What somebody else saved while a command ran may also be in the diff of {names}."] if paths else []

    def _describe(self, history: FileHistory) -> FileChange:
        old_path, path = _ends(history)
        secret = self._is_secret(history)
        entry = FileChange(self._path_rules.show(path), path if _text(path) == path else "", "changed", secret=secret)
        entry.calls = sorted(history.calls)
        ends = history.transitions[0][0], history.transitions[-1][1]
        has_old, has_new = map(bool, ends)
        try:
            sections, entry.remark = self._sections(history, exact=False)
            for section in sections:
                added, removed = count_lines(section)
                entry.added += added
                entry.removed += removed
                entry.binary |= section.is_binary
                entry.mode = section.mode_change or entry.mode
            if sections:
                has_old, has_new = bool(sections[0].old), bool(sections[-1].new)
            elif entry.remark != WITHHELD:
                has_old = has_new = False
        except NotKept:
            entry.remark = NOT_KEPT
        if not (has_old and has_new):
            entry.status = "new" if has_new else "deleted" if has_old else "reverted"
        elif old_path != path:
            entry.status, entry.old_name = "renamed", self._path_rules.show(old_path)
        return entry

    def _is_unreadable(self, history: FileHistory) -> bool:
        is_refused = any(self._path_rules.refusal(path, masked=True) for path in _ends(history))
        return is_refused or (not self._path_rules.allow_sensitive and self._is_secret(history))

    def _is_secret(self, history: FileHistory) -> bool:
        """An earlier version may have held credentials that are no longer on the disk."""
        if any(map(self._path_rules.has_secret_name, _ends(history))):
            return True
        if not any(map(self._path_rules.may_be_masked, _ends(history))):
            return False
        names = {fold(os.path.basename(path)) for path in _ends(history)}
        for version in (Version.on_disk(history.new_path), *chain.from_iterable(history.transitions)):
            with suppress(NotKept):
                data = b"".join(self._reader.read(version)) if version and version.size <= MAX_CHECKED_BYTES else b""
                if any(has_credentials(text_of(data) or "", name) for name in names):
                    return True
        return False

    def _sections(self, history: FileHistory, exact: bool) -> tuple[list[Section], str]:
        """Also returns a remark on them."""
        if self._joined and self._is_unreadable(history):
            return [], WITHHELD
        old_name, new_name = (_relative(path, self._base) for path in _ends(history))
        pairs, remark = net_change(history, self._reader, self._to_present)
        sections = []
        for old, new in pairs:
            if old_name != new_name or not is_same(old, new):
                sections += split_by_kind(Section(old_name, new_name, old, new))
            old_name = new_name
        return sections if exact else [as_readable(section) for section in sections], remark

    def read(self, request: ReadDiff) -> DiffPage:
        self._require_file(request.file)
        if request.offset < 0:
            raise Invalid("A diff has no negative offset. Start at 0.")
        page = DiffPage(b"", request.file, request.offset)
        pieces = []
        room = min(max(request.size, 16), MAX_PAGE)
        give_up = time.monotonic() + PAGE_SEC
        while page.file < len(self._files):
            part = self._render(page.file, request.exact)
            if part.remark and not page.offset:
                page.notes.append(f"{self._path_rules.show(self._files[page.file].new_path)} {part.remark}.")
                page.incomplete |= part.remark in (NOT_KEPT, WITHHELD)
            part.data.seek(page.offset)
            piece = part.data.read(room)
            if len(piece) == room:
                pieces.append(_whole_lines(piece))
                page.offset += len(pieces[-1])
                break
            pieces.append(piece)
            room -= len(piece)
            page.file, page.offset = page.file + 1, 0
            if request.one_file or room < request.size // 2 or time.monotonic() > give_up:
                break
        page.data = b"".join(pieces)
        return page

    def _render(self, number: int, exact: bool) -> _Part:
        if self._part and self._part.name == (number, exact):
            return self._part
        self.close()
        data = self._temporary_file()
        try:
            sections, remark = self._sections(self._files[number], exact)
            with self._temporary_file() as scratch:
                for section in sections:
                    write_section(section, data, scratch, exact)
        except NotKept:
            data.truncate(0)
            remark = NOT_KEPT
        except BaseException:
            data.close()
            raise
        self._part = _Part((number, exact), data, remark)
        return self._part

    def _temporary_file(self) -> IO[bytes]:
        """A patch may hold secrets, and no agent reaches the home."""
        return tempfile.SpooledTemporaryFile(MAX_PAGE, dir=str(self._home))

    def _require_file(self, number: int) -> None:
        if not 0 <= number <= len(self._files):
            raise Invalid(f"This diff has {len(self._files)} files, and none numbered {number}. Start at 0.")


def _choose(store: Store, selection: Selection) -> list[Change]:
    """Chooses as a forced undo does, which also takes a call that was undone. The newest change comes first."""
    request = UndoSelected(selection.call, selection.key, selection.since, force=True)
    if not (calls := chosen_calls(store, request, own_key="")):
        whose = f" by the key {one_line(selection.key, 60)}" if selection.key else ""
        when = "" if selection.since is None else " from that time"
        raise NotFound(f"There is no change{whose}{when} to show. `hawser undo --list` names those that are kept.")
    changes = [*store.changes(call) for call in (calls[:1] if is_for_the_last(request) else calls)]
    return sorted(changes, key=lambda change: -change.seq)


def _ends(history: FileHistory) -> tuple[str, str]:
    return history.old_path, history.new_path


def _base(paths: list[str], path_rules: PathRules) -> str:
    """Returns the folder that holds their roots. In a repository, git reads a patch's paths from its top."""
    tops = {path_rules.root_of(folder) or folder for folder in set(map(os.path.dirname, paths))}
    try:
        shared = Path(os.path.commonpath(tops or path_rules.roots[:1] or [os.sep]))
    except ValueError:
        raise Invalid("These changes are on several drives. Choose one root with --path.") from None
    return str(next((folder for folder in (shared, *shared.parents) if os.path.lexists(folder / ".git")), shared))


def _relative(path: str, base: str) -> bytes:
    return os.fsencode(path[len(base) :].lstrip(os.sep).replace(os.sep, "/"))


def _text(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _whole_lines(data: bytes) -> bytes:
    """A line that is longer than a page is cut before a character."""
    end = data.rfind(b"\n") + 1
    return data[:end] if end else data[: max(len(data.rstrip(CONTINUING)) - 1, len(data) - 4)]
