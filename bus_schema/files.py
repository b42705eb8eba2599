"""Results of the file tools, and the owner's request to take changes back. A machine serves these."""

from typing import Any, ClassVar

from bus_schema.base import Record, RepeatableRequest, Reply, Request


class FileText(Reply):
    """What files hold. It stays out of the audit record."""

    text: str = ""
    note: str = ""  # a last line that is not the file's

    def render(self) -> str:
        if not self.note:
            return self.text
        gap = "\n" if self.text and not self.text.endswith("\n") else ""
        return f"{self.text}{gap}[{self.note}]"

    def summary(self) -> str:
        return f"{len(self.text)} characters"


class Changed(Reply):
    text: str
    path: str
    diff: str = ""  # cut to a few kB
    undoable: bool = True

    def render(self) -> str:
        return self.text

    def audit_data(self) -> dict[str, Any]:
        return {"paths": [self.path], "diff": self.diff, "undo": self.undoable}


class Undone(Reply):
    text: str
    calls: list[str] = []  # whose changes were taken back
    paths: list[str] = []  # the first of those that were put back
    problems: list[str] = []  # what is still as it was, and why

    def render(self) -> str:
        return "\n".join([self.text, *self.problems])

    def audit_data(self) -> dict[str, Any]:
        return {"paths": self.paths, "undid": self.calls, "undo": True}


class Undo(Request[Undone]):
    """Takes back one call's changes; or all since a time, or by one key; or else the last."""

    audited: ClassVar[bool] = True

    call: str = ""
    key: str = ""  # an id or a label
    since: float | None = None
    force: bool = False  # also where a file was changed again afterwards, or may hold the owner's own edit
    keep: tuple[str, ...] = ()  # files and folders that stay as they are; any other may go back


class UndoSelected(Undo):
    """It has a type of its own, since a 0.1.0 machine would pass over these fields and undo something else."""

    calls: tuple[str, ...] = ()  # These go back together or not at all.
    only: tuple[str, ...] = ()  # If there are any, no other file or folder goes back.
    commits: bool = False  # Branches also go back behind the commits that were made on them.


class PreviewUndo(UndoSelected):
    """Changes nothing. The reply says what the undo would do, and its `problems` what stands in the way."""

    repeatable: ClassVar[bool] = True
    audited: ClassVar[bool] = False


class ChangeEntry(Record):
    call: str
    key: str
    label: str
    title: str
    time: float
    paths: int
    undone: bool = False


class ChangeList(Reply):
    changes: list[ChangeEntry] = []


class ListChanges(RepeatableRequest[ChangeList]):
    """Asks for the changes that can be undone, newest first."""

    key: str = ""
    since: float | None = None
    limit: int = 50
