"""Follows each file back through the recorded steps, to learn what the chosen calls did to it."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from services.machine.fs.states import FileStep, State, Tail, state_at, walk_states
from services.machine.undo.diff.contents import Blob, NotKept, StoreReader, Version
from services.machine.undo.store import Change

type Transition = tuple[Version | None, Version | None]


@dataclass(eq=False, slots=True)
class FileHistory:
    """What the chosen calls did to one file. Others may have changed it between two transitions."""

    old_path: str
    new_path: str
    transitions: list[Transition] = field(default_factory=list)  # The oldest comes first, once it is traced.
    moved: Version | None = None  # This is the file as it was renamed.
    calls: set[str] = field(default_factory=set)
    unsure: bool = False


@dataclass(slots=True)
class _File:
    present_path: str
    version: Version | None = None  # This is the file at the moment that the tracing has reached.
    history: FileHistory | None = None


class Tracer:
    """It takes the steps from the newest to the oldest. A file that none has named yet is as the disk has it."""

    def __init__(self, reader: StoreReader, present_paths: bool) -> None:
        """With `present_paths`, a file that others moved later goes by the name that it has now."""
        self._reader = reader
        self._present_paths = present_paths
        self._files: dict[str, _File] = {}
        self._children: defaultdict[str, set[str]] = defaultdict(set)
        self._histories: list[FileHistory] = []

    def step_back(self, step: FileStep, chosen: Change | None) -> None:
        """`chosen` is the step's change, unless that is not among those to show."""
        path = step.path
        if step.raw_source:
            self._move_back(step.source, path, chosen)
            return
        file = self._files.get(path) or self._put(path, _File(path, Version.on_disk(path) if step.tail else None))
        if step.tail:
            transition = self._tail_back(file, step.tail)
        else:
            file.version = Version.of(step.before, file.present_path)
            transition = file.version, Version.of(step.after, file.present_path)
        if chosen and any(transition):
            self._history(file, path, chosen).transitions.append(transition)

    def histories(self) -> list[FileHistory]:
        """Ends the tracing. No two of them share a path."""
        for history in self._histories:
            history.transitions = history.transitions[::-1] or [(history.moved, history.moved)]
            if not history.transitions[0][0]:
                history.old_path = history.new_path
            elif not history.transitions[-1][1]:
                history.new_path = history.old_path
        # A file that the chosen calls both made and removed is no change.
        return [each for each in _by_path(self._histories) if each.transitions[0][0] or each.transitions[-1][1]]

    def _history(self, file: _File, path: str, change: Change) -> FileHistory:
        if not file.history:
            name = file.present_path if self._present_paths else path
            file.history = FileHistory(name, name)
            self._histories.append(file.history)
        file.history.calls.add(change.call)
        file.history.unsure |= bool(change.unsure)
        return file.history

    def _put(self, path: str, file: _File) -> _File:
        self._files[path] = file
        while (folder := os.path.dirname(path)) != path and path not in self._children[folder]:
            self._children[folder].add(path)
            path = folder
        return file

    def _move_back(self, source: str, path: str, chosen: Change | None) -> None:
        with suppress(OSError):
            top = state_at(path)
            for found, state in walk_states(path, top) if top else ():
                if found not in self._files and (version := Version.of(state, found, is_present=True)):
                    self._put(found, _File(found, version))
        for arrival, file in list(self._existing_below(path)):
            departure = source + arrival[len(path) :]
            if chosen:
                history = self._history(file, arrival, chosen)
                history.old_path = departure
                history.moved = file.version
            self._files[arrival] = _File(arrival)
            self._put(departure, file)

    def _existing_below(self, top: str) -> Iterator[tuple[str, _File]]:
        waiting = [top]
        while waiting:
            path = waiting.pop()
            waiting += self._children.get(path, ())
            if (file := self._files.get(path)) and file.version:
                yield path, file

    def _tail_back(self, file: _File, tail: Tail) -> Transition:
        """An append's record has only the added bytes, so the rest comes from the file as it was later."""
        later = file.version
        if not later or (start := self._find(later, tail)) is None:  # The added text is all that can be shown.
            empty = Version(later.state if later else State("file", 0o644), 0)
            added = empty._replace(extra=tail.data)
            return (added, empty) if tail.cut else (empty, added)
        shorter = later._replace(length=start, extra=b"")
        if tail.cut:
            file.version = shorter._replace(extra=tail.data)
            return file.version, shorter
        file.version = shorter
        return shorter, shorter._replace(length=start + len(tail.data))

    def _find(self, version: Version, tail: Tail) -> int | None:
        """An edit further up may have shifted the added text."""
        end = tail.start + (0 if tail.cut else len(tail.data))
        with suppress(NotKept):
            part = version._replace(length=end, extra=b"")
            if end <= version.length and (tail.cut or b"".join(self._reader.read(part, tail.start)) == tail.data):
                return tail.start
            start = (Blob(version._replace(extra=b""), self._reader).whole or b"").rfind(tail.data)
            return start if start >= 0 else None
        return None


def _by_path(histories: list[FileHistory]) -> list[FileHistory]:
    """A rename to or from a name that another file or a folder also had becomes a deletion and a creation.

    Only those does git apply in the right order.
    """
    uses = Counter(path for history in histories for path in {history.old_path, history.new_path})
    folders = {os.path.dirname(path) for path in uses}
    uses.update({str(above) for folder in folders for above in (Path(folder), *Path(folder).parents)})
    parts: defaultdict[str, list[FileHistory]] = defaultdict(list)
    for history in histories:
        old_path, new_path = history.old_path, history.new_path
        if old_path != new_path and uses[old_path] + uses[new_path] > 2:
            (before, after), *later = history.transitions
            parts[old_path].append(replace(history, new_path=old_path, transitions=[(before, None)]))
            history = replace(history, old_path=new_path, transitions=[(None, after), *later])
        parts[new_path].append(history)
    return [_joined(parts[path]) for path in sorted(parts)]


def _joined(histories: list[FileHistory]) -> FileHistory:
    """Of the files that had one name, the one that was there at first comes first, and the one that stayed last."""
    if len(histories) == 1:
        return histories[0]
    histories.sort(key=lambda history: (not history.transitions[0][0], bool(history.transitions[-1][1])))
    path = histories[0].new_path
    transitions = [*history.transitions for history in histories]
    calls = {*history.calls for history in histories}
    return FileHistory(path, path, transitions, calls=calls, unsure=any(history.unsure for history in histories))
