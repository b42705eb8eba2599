"""The disk as it will be after the steps planned so far, so that all is planned before anything is changed."""

import os
from dataclasses import dataclass, field

from msgspec.structs import replace

from services.machine.fs.paths import is_within, split
from services.machine.fs.platforms import open_reader
from services.machine.fs.states import (
    FileStep,
    PutChunk,
    State,
    Tail,
    chunk_name,
    chunks_of,
    is_same,
    state_of,
    with_content,
)
from services.machine.undo.store import Store


@dataclass(eq=False, slots=True)
class Entry:
    state: State
    origin: str = ""  # This is where it lies now, unless the plan makes it.
    children: dict[str, Entry | None] = field(default_factory=dict)
    written_by: int | None = None  # This step gives it its content.
    ends: tuple[int, ...] = ()  # These steps change its end in place.
    uncut: State | None = None  # This is its state before them.
    added: bytes = b""  # They add this to what stays of it.
    names: tuple[bytes, ...] | None = None  # These are the names of its chunks, once it has been read.


class PlannedDisk:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._folders: dict[str, Entry] = {}
        self._tops: dict[str, Entry] = {}
        self._steps: dict[int, FileStep] = {}
        self._origins: dict[int, str] = {}
        self._count = 0

    @property
    def steps(self) -> list[tuple[FileStep, str]]:
        """Each comes with the present path of what it moves, or of the file that it replaces, removes or cuts."""
        return [(step, self._origins.get(number, "")) for number, step in self._steps.items()]

    def entry(self, path: str) -> Entry | None:
        """Nothing is at a path that has a link above it."""
        parent, name = split(path)
        if not name:
            return self._tops.setdefault(path, Entry(State("folder"), path))
        folder = self.folder(parent)
        if folder and name not in folder.children:
            folder.children[name] = _on_disk(os.path.join(folder.origin, name)) if folder.origin else None
        return folder.children[name] if folder else None

    def folder(self, path: str) -> Entry | None:
        if path not in self._folders and (entry := self.entry(path)) and entry.state.kind == "folder":
            self._folders[path] = entry
        return self._folders.get(path)

    def state(self, path: str) -> State | None:
        return entry.state if (entry := self.entry(path)) else None

    def inside(self, path: str) -> list[str]:
        folder = self.folder(path)
        names = folder.children.keys() | (os.listdir(folder.origin) if folder.origin else ()) if folder else ()
        return [child for name in sorted(names) if self.entry(child := os.path.join(path, name))]

    def restores_below(self, folder: str) -> bool:
        return any(step.after and is_within(step.path, folder) for step in self._steps.values())

    def holds(self, path: str, state: State | None) -> bool:
        """Says whether the path is in that state. A file is read only where nothing else tells."""
        entry = self.entry(path)
        if not (entry and state):
            return not (entry or state)
        now = entry.state
        if now.kind != "file" or not entry.origin or state.chunks is None or now.size != state.size:
            return is_same(now, state)
        if entry.names is None:
            try:
                entry.names = self._read_chunks(entry, chunk_name).chunks
            except PermissionError:
                return is_same(now, state)
        return is_same(replace(now, chunks=entry.names), state)

    def stored(self, path: str) -> State | None:
        """Returns its state, with the content in the store."""
        entry = self.entry(path)
        if entry and entry.origin and entry.state.kind == "file":
            return self._read_chunks(entry, self._store.put_chunk)
        return entry.state if entry else None

    def read(self, path: str, start: int = 0) -> bytes | None:
        entry = self.entry(path)
        return self._read(entry, start) if entry and entry.state.kind == "file" else None

    def file_like(self, state: State, data: bytes) -> State:
        chunks = chunks_of(data, self._store.put_chunk)
        return State("file", state.mode, state.owner, len(data), chunks=chunks, attributes=state.attributes)

    def put(self, path: str, wanted: State | None) -> None:
        """Its folder must be there. So must nothing else, if a folder is to replace a file or a file a folder."""
        parent, name = split(path)
        entry = self.entry(path)
        if entry and wanted and entry.state.kind == "folder":
            self._add(FileStep.at(path, entry.state, wanted))
            entry.state = wanted
            return
        if entry and wanted and entry.written_by is not None:  # Only its last version is written.
            self._steps[entry.written_by] = replace(self._steps[entry.written_by], after=wanted)
            entry.state = wanted
            return
        for number in entry.ends if entry else ():
            del self._steps[number]
        before = (entry.uncut or entry.state) if entry else None
        if entry and before and not entry.origin and not before.held:  # It gets its time only when it is written.
            before = replace(before, modified=0)
        number = self._add(FileStep.at(path, before, wanted), entry)
        self._folders[parent].children[name] = Entry(wanted, written_by=number) if wanted else None
        self._folders.pop(path, None)

    def move(self, source: str, path: str) -> None:
        entry = self.entry(source)
        self._origins[self._add(FileStep.move(source, path))] = entry.origin if entry else ""
        for each, moved in ((source, None), (path, entry)):
            parent, name = split(each)
            if folder := self.folder(parent):
                folder.children[name] = moved
        if entry and entry.state.kind == "folder":
            self._folders.clear()

    def change_end(self, path: str, tail: Tail) -> None:
        """The cost does not follow the file's size, unless an earlier step has written it anew."""
        entry = self.entry(path)
        assert entry
        if not entry.origin or (tail.cut and entry.added):
            self.put(path, self.file_like(entry.state, self._read(entry)[: tail.start] + tail.data * (not tail.cut)))
            return
        entry.ends += (self._add(FileStep(os.fsencode(path), tail=tail), entry),)
        entry.uncut = entry.uncut or entry.state
        entry.added += b"" if tail.cut else tail.data
        entry.state = replace(entry.state, size=tail.start + (0 if tail.cut else len(tail.data)))
        entry.names = None

    def _add(self, step: FileStep, replaced: Entry | None = None) -> int:
        self._count += 1
        self._steps[self._count] = step
        if replaced and replaced.state.kind == "file":
            self._origins[self._count] = replaced.origin
        return self._count

    def _read(self, entry: Entry, start: int = 0) -> bytes:
        if not entry.origin:
            return b"".join(self._store.content(entry.state))[start:]
        staying = entry.state.size - len(entry.added)
        with open_reader(entry.origin) as file:
            file.seek(start)
            return file.read(max(staying - start, 0)) + entry.added[max(start - staying, 0) :]

    def _read_chunks(self, entry: Entry, put_chunk: PutChunk) -> State:
        if entry.added:
            return replace(entry.state, chunks=chunks_of(self._read(entry), put_chunk))
        return with_content(entry.origin, entry.state, put_chunk)


def _on_disk(path: str) -> Entry | None:
    try:
        return Entry(state_of(path, os.lstat(path)), path)
    except FileNotFoundError, NotADirectoryError:
        return None
