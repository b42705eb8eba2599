"""The owner's requests to see what changed. A machine serves them, a page at a time."""

from typing import ClassVar

from bus_schema.base import Confidential, Record, RepeatableRequest, Reply


class Selection(Record):
    """One call's changes; or all since a time, or by one key; or else the last."""

    call: str = ""
    key: str = ""  # an id or a label
    since: float | None = None
    paths: tuple[str, ...] = ()  # If there are any, no other file or folder counts.


class FileChange(Record):
    name: str  # as the file tools take it
    path: str  # absolute; empty if it is not Unicode
    status: str  # new, deleted, changed, renamed; or `reverted`, if the file is as it was before
    old_name: str = ""
    calls: list[str] = []  # those of the chosen that changed it
    added: int = 0
    removed: int = 0
    mode: str = ""  # `executable` or `not executable`, if it became so
    binary: bool = False
    secret: bool = False
    remark: str = ""  # what a reader of its diff must know, as the end of a sentence that starts with its name


class DiffFiles(Reply):
    version: str  # It names this comparison in later requests.
    base: str  # the folder at which the paths of the patch start
    total: int
    files: list[FileChange] = []
    calls: list[str] = []  # newest first; only the first page has them
    notes: list[str] = []


class ListDiff(RepeatableRequest[DiffFiles]):
    """Asks for the changed files, from the one numbered `start`."""

    selection: Selection
    version: str = ""
    start: int = 0
    limit: int = 200


class DiffPage(Confidential):
    """It ends with a line where it can, and else with a character."""

    data: bytes
    file: int  # where the next page starts
    offset: int
    notes: list[str] = []
    incomplete: bool = False  # a file's change is left out


class ReadDiff(RepeatableRequest[DiffPage]):
    """Asks for the patch, from `offset` in the part of the file numbered `file`."""

    sealed_reply: ClassVar[bool] = True

    selection: Selection
    version: str
    file: int = 0
    offset: int = 0
    exact: bool = False  # for `git apply`, with binary files' data; else for a person
    one_file: bool = False
    size: int = 512 << 10
