"""Decides what an undo does inside a `.git`.

Branches, tags and history that a command destroyed come back. Commits that it made stay, unless the undo is told
otherwise. No object is removed, except with the whole repository.
"""

import os
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from services.machine.fs.states import UMASK, FileStep, State
from services.machine.undo.reversal import git_formats as formats
from services.machine.undo.reversal.git_formats import Index, LogLine, branch_of, is_id, role_of, worktree_of
from services.machine.undo.reversal.git_objects import is_ancestor, missing_objects
from services.machine.undo.reversal.plan import GONE, Plan
from services.machine.undo.store import Store

STASH = "refs/stash"
PRUNED = "names objects that git has pruned since"

type When = Literal["before", "after", "now"]


@dataclass
class GitUndo:
    """It serves one call that is taken back."""

    plan: Plan
    store: Store
    roots: Collection[str]
    commits: bool  # Commits are taken back too.
    later_steps: Callable[[], Iterable[FileStep]]
    staying: list[str] = field(default_factory=list)  # Each names commits that stay.
    restored: list[str] = field(default_factory=list)  # These branches and tags come back.

    def adapt(self, steps: list[FileStep]) -> list[FileStep]:
        """Returns the steps whose plain reversal does what is right for each repository."""
        adapted = []
        repositories: dict[str, dict[str, FileStep]] = {}
        for step in steps:
            if not (step.source or step.tail) and (place := formats.locate(step.path)):
                by_name = repositories.setdefault(place[0], {})
                by_name[place[1]] = replace(by_name.get(place[1], step), after=step.after)
            else:
                adapted.append(step)
        for folder, by_name in repositories.items():
            adapted += _Repository(self, folder, by_name).adapted()
        return adapted


class _Repository:
    def __init__(self, undo: GitUndo, folder: str, steps: dict[str, FileStep]) -> None:
        self._undo = undo
        self._disk = undo.plan.disk
        self._folder = folder
        self._steps = steps
        self._wanted: dict[str, State | None] = {}
        self._planned: dict[str, bytes | None] = {}
        self._plain: list[FileStep] = []
        self._needs: dict[str, list[bytes]] = {}  # Each file that is to be written names these objects.
        self._packed = {when: formats.packed_refs(self._read("packed-refs", when)) for when in ("before", "after")}
        self._refs: dict[str, tuple[bytes | None, bytes | None]] = {}  # These are its values before and after.

    def adapted(self) -> list[FileStep]:
        if self._is_made_or_removed(""):
            return self._whole()
        if self._steps.keys() <= {""}:  # A worktree's `.git` is a plain file.
            return list(self._steps.values())
        if not self._present("HEAD") and any(role_of(name) != "setting" for name in self._steps):
            self._undo.plan.leave(GONE, self._folder)  # A few of its files would make a broken repository.
            return []
        for worktree in {worktree_of(name) for name in self._steps} - {""}:
            if self._is_made_or_removed(worktree):
                self._plain += [self._as_is(name) for name in self._steps if name.startswith(worktree)]
                self._steps = {name: step for name, step in self._steps.items() if not name.startswith(worktree)}
        self._plain += [self._steps[name] for name in self._named("setting")]
        self._refs = self._changed_refs()
        self._put_back_objects(self._steps[name] for name in self._named("object"))
        for name, (before, after) in self._refs.items():
            if before:
                self._put_back_ref(name, before, after)
        for worktree in sorted({worktree_of(name) for name in self._steps} | {""}):
            self._put_back_checkout(worktree)
        for name, (before, after) in self._refs.items():
            if after and not before:
                self._remove_new_ref(name, after)
        self._put_back_logs()
        self._put_back_reftable()
        self._require_objects()
        changes = [FileStep.at(self._path(name), state, self._present(name)) for name, state in self._wanted.items()]
        return self._plain + changes

    def _whole(self) -> list[FileStep]:
        """A repository that the command made goes with it, unless it holds a commit or somebody has used it since."""
        steps = [self._as_is(name) for name in self._steps]
        if self._steps["HEAD"].after and not self._undo.commits:
            committed = any(line.message.startswith(b"commit") for line in self._logged("logs/HEAD"))
            names = {step.path for step in steps}
            inside = (child for step in steps for child in self._disk.inside(step.path))
            if committed or not names.issuperset(inside) or not all(self._disk.holds(s.path, s.after) for s in steps):
                self._undo.staying.append("the new repository")
                return []
        return steps

    def _is_made_or_removed(self, worktree: str) -> bool:
        head = self._steps.get(f"{worktree}HEAD")
        return bool(head and not (head.before and head.after))

    def _as_is(self, name: str) -> FileStep:
        """An index that was only refreshed since has not changed."""
        step = self._steps[name]
        if role_of(name) == "index" and self._index(name, "now").staged == self._index(name, "after").staged:
            return replace(step, after=self._present(name))
        return step

    def _changed_refs(self) -> dict[str, tuple[bytes | None, bytes | None]]:
        loose = {name for name in self._named("ref") if name.removeprefix(worktree_of(name)).startswith("refs/")}
        differing = {name for name, _ in self._packed["before"].items() ^ self._packed["after"].items()}
        packed = {name for name in differing if not self._was_loose(name)}
        values = {name: (self._ref_then(name, "before"), self._ref_then(name, "after")) for name in loose | packed}
        return {name: values[name] for name in sorted(values) if values[name][0] != values[name][1]}

    def _was_loose(self, name: str) -> bool:
        """A ref's own file counts for more than its packed value, which may change without any meaning."""
        file, packed = self._disk.entry(self._path(name)), self._steps["packed-refs"].after
        return bool(file and file.origin and packed and file.state.modified < packed.modified)

    def _ref_then(self, name: str, when: When) -> bytes | None:
        if name in self._steps and (loose := self._read(name, when)):
            return loose.strip()
        if "packed-refs" in self._steps:
            return self._packed[when].get(name)
        if when == "after":
            return None
        # The refs may have been packed again since, so the log knows better.
        if lines := self._logged(f"logs/{name}"):
            return lines[0].old if is_id(lines[0].old) else None
        packed = self._packed[when].get(name)
        return None if packed == (self._read(name, "after") or b"").strip() else packed

    def _ref(self, name: str) -> bytes | None:
        return (self._read(name) or b"").strip() or formats.packed_refs(self._read("packed-refs")).get(name)

    def _put_back_ref(self, name: str, before: bytes, after: bytes | None) -> None:
        now = self._ref(name)
        if now == before:
            return
        if after and name != STASH and self._adds_commits(name, before, after):
            self._note_staying(name)
            return
        if now != after:
            self._undo.plan.conflicts.append(self._path(name))
        self._write(name, before + b"\n", [before])
        self._undo.restored.append(name.split("/", 2)[-1])
        if name != STASH:
            self._log(name, now, before)
        if name == branch_of(self._read("HEAD")):
            self._log("HEAD", now, before)

    def _remove_new_ref(self, name: str, after: bytes) -> None:
        now = self._ref(name)
        if now is None:
            return
        heads = [
            self._path("HEAD"),
            *(os.path.join(each, "HEAD") for each in self._disk.inside(self._path("worktrees"))),
        ]
        is_checked_out = any(branch_of(self._read(os.path.relpath(head, self._folder))) == name for head in heads)
        if not (self._undo.commits or name == STASH) and (now != after or is_checked_out or not self._was_known(after)):
            self._note_staying(name)
            return
        if now != after:
            self._undo.plan.conflicts.append(self._path(name))
        packed = self._read("packed-refs")
        if packed and name in formats.packed_refs(packed):
            self._write("packed-refs", formats.without_packed_ref(packed, name))
        self._write(name, None)
        self._write(f"logs/{name}", None)

    def _was_known(self, commit: bytes) -> bool:
        """Says whether a branch had this commit before, so that a new name for it adds nothing to the history."""
        head = self._read("HEAD", "before") or b""
        branch = branch_of(head)
        tip = self._refs[branch][0] if branch in self._refs else self._ref(branch) if branch else head.strip()
        if commit == tip or commit in (before for before, _ in self._refs.values()):
            return True
        return bool(tip) and self._is_ancestor(commit, tip or b"")

    def _adds_commits(self, name: str, before: bytes, after: bytes) -> bool:
        if self._undo.commits:
            return False
        return formats.only_adds_commits(self._logged(f"logs/{name}")) or self._is_ancestor(before, after)

    def _is_ancestor(self, old: bytes, new: bytes) -> bool:
        objects = self._disk.entry(self._path("objects"))
        if not (objects and objects.origin and is_id(old) and is_id(new)):
            return False
        return is_ancestor(objects.origin, old, new, self._undo.roots)

    def _note_staying(self, name: str) -> None:
        if not name.startswith("refs/remotes/"):
            self._undo.staying.append(name.split("/", 2)[-1])

    def _put_back_checkout(self, worktree: str) -> None:
        """The index, and a merge or rebase under way, go back only where HEAD ends up as it was."""
        head, index = f"{worktree}HEAD", f"{worktree}index"
        before, after, now = ((self._read(head, when) or b"").strip() for when in ("before", "after", "now"))
        branch = branch_of(before)
        if branch not in self._refs and self._has_moved_on(worktree) and not (self._undo.commits and before != after):
            if now != before:
                self._undo.staying.append(head)
            return
        if before not in (after, now):
            if not (branch or branch_of(after)) and self._adds_commits(head, before, after):
                self._undo.staying.append(head)
                return
            if now != after:
                self._undo.plan.conflicts.append(self._path(head))
            self._write(head, before + b"\n", [before])
            self._log(head, self._commit(now), self._commit(before))
        if branch in self._refs:
            value = self._refs[branch][0]
            is_back = self._ref(branch) == value or (value is None and self._undo.commits)
            if not is_back or (self._read(head) or b"").strip() != before:
                return
        self._plain += [self._steps[name] for name in self._named("operation") if worktree_of(name) == worktree]
        if index in self._steps:
            self._put_back_index(index)

    def _has_moved_on(self, worktree: str) -> bool:
        """Says whether HEAD has come to another commit since the command."""
        if lines := self._logged(f"{worktree}logs/HEAD"):
            return self._commit((self._read(f"{worktree}HEAD") or b"").strip()) != lines[-1].new
        log = self._disk.entry(self._path(f"{worktree}logs/HEAD"))
        step = self._steps.get(index := f"{worktree}index")
        if not (log and step and step.after) or self._index(index, "now") == self._index(index, "after"):
            return False
        return not log.origin or log.state.modified >= step.after.modified

    def _commit(self, head: bytes) -> bytes | None:
        return self._ref(branch) if (branch := branch_of(head)) else head

    def _put_back_index(self, name: str) -> None:
        before, after, now = (self._index(name, when) for when in ("before", "after", "now"))
        if before.staged in (after.staged, now.staged):
            return
        if now.staged != after.staged:
            self._undo.plan.conflicts.append(self._path(name))
        self._wanted[name] = self._steps[name].before
        self._needs[name] = before.objects

    def _index(self, name: str, when: When) -> Index:
        config = (self._read("config") or b"").lower()
        return formats.read_index(self._read(name, when), 32 if b"objectformat = sha256" in config else 20)

    def _put_back_logs(self) -> None:
        """Lines that were added stay, since they happened. But the stash's log is the list of stashes itself."""
        for name in self._named("log"):
            before, after = self._read(name, "before"), self._read(name, "after") or b""
            if name == f"logs/{STASH}" and name not in self._wanted:
                self._plain.append(self._steps[name])
                self._needs[name] = [line.new for line in formats.log_lines(before)]
            elif before and not after.startswith(before) and self._wanted.get(name, True):
                lines = [*before.splitlines(keepends=True), *(self._read(name) or b"").splitlines(keepends=True)]
                logged = formats.log_lines(before)
                self._write(name, b"".join(dict.fromkeys(lines)), [id for line in logged for id in line[:2]])

    def _put_back_reftable(self) -> None:
        """Its refs can't be told apart here, so they all go back or all stay."""
        steps = [step for name, step in self._steps.items() if name.startswith("reftable")]
        if self._undo.commits:
            self._plain += steps
        elif steps:
            self._undo.staying.append("the reftable")

    def _put_back_objects(self, steps: Iterable[FileStep]) -> None:
        for step in steps:
            is_damaged = step.after and step.after.kind == "file" and not step.path.endswith("shallow")
            if step.before and (
                not self._disk.entry(step.path) or (is_damaged and self._disk.holds(step.path, step.after))
            ):
                self._wanted[os.path.relpath(step.path, self._folder).replace(os.sep, "/")] = step.before

    def _require_objects(self) -> None:
        """A later `git gc` may have pruned what only the names that come back refer to."""
        ids = {id for each in self._needs.values() for id in each if is_id(id)}
        if not ids:
            return
        objects = self._disk.entry(self._path("objects"))
        missing = missing_objects(objects.origin, ids, self._undo.roots) if objects and objects.origin else ids
        if not missing:
            return
        later = (
            (step, formats.locate(step.path)) for step in self._undo.later_steps() if step.before and not step.after
        )
        self._put_back_objects(
            step for step, place in later if place and place[0] == self._folder and role_of(place[1]) == "object"
        )
        if self._disk.restores_below(self._path("objects")) or any(role_of(name) == "object" for name in self._wanted):
            return
        for name, needed in self._needs.items():
            if not missing.isdisjoint(needed):
                self._wanted.pop(name, None)
                self._wanted.pop(f"logs/{name}", None)
                self._wanted.pop("logs/HEAD", None)
                self._plain = [step for step in self._plain if step.path != self._path(name)]
                self._undo.plan.leave(PRUNED, self._path(name))

    def _log(self, name: str, old: bytes | None, new: bytes | None) -> None:
        """The line keeps the commit that is left behind from being pruned."""
        worktree = worktree_of(name)
        log = f"{worktree}logs/{name.removeprefix(worktree)}"
        lines = self._read(log)
        if lines is not None and new and is_id(new):
            old = old if old and is_id(old) else b"0" * len(new)
            self._write(log, lines + b"%s %s Hawser <> %d +0000\thawser undo\n" % (old, new, time.time()))

    def _logged(self, name: str) -> list[LogLine]:
        """Returns the lines that the command added to a log."""
        if name not in self._steps:
            return []
        before, after = self._read(name, "before") or b"", self._read(name, "after") or b""
        return formats.log_lines(after[len(before) :]) if after.startswith(before) else []

    def _named(self, role: formats.Role) -> list[str]:
        return [name for name in self._steps if role_of(name) == role]

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, *name.split("/")) if name else self._folder

    def _present(self, name: str) -> State | None:
        return self._disk.state(self._path(name))

    def _read(self, name: str, when: When = "now") -> bytes | None:
        """What the command did not change is taken to have been as it is now."""
        if when == "now" and name in self._planned:
            return self._planned[name]
        if when == "now" or name not in self._steps:
            return self._disk.read(self._path(name))
        state = self._steps[name].before if when == "before" else self._steps[name].after
        if not state or state.kind != "file":
            return None
        if self._disk.holds(self._path(name), state):
            return self._disk.read(self._path(name))
        return b"".join(self._undo.store.content(state)) if self._undo.store.has(state) else None

    def _write(self, name: str, data: bytes | None, needs: list[bytes] | None = None) -> None:
        states = (self._present(name), self._steps[name].before if name in self._steps else None)
        like = next((state for state in states if state and state.kind == "file"), State("file", 0o666 & ~UMASK))
        self._planned[name] = data
        self._wanted[name] = None if data is None else self._disk.file_like(like, data)
        if needs:
            self._needs[name] = needs
