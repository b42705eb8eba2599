"""The nine file tools."""

import asyncio
import io
import os
from collections.abc import Callable
from functools import partial
from typing import Annotated

from bus_schema.calls import Image
from bus_schema.files import Changed, FileText, Undo, Undone
from services.lib.tools import Args, Call, Invalid, about, tool
from services.machine.fs.access import locate, named_path, open_checked
from services.machine.fs.errors import explained
from services.machine.fs.reading import read_masked_page, read_page
from services.machine.fs.updates import stamp_of
from services.machine.tools.context import Machine
from services.machine.tools.files.listing import describe_entry, list_folder
from services.machine.tools.files.searching import Search
from services.machine.undo import moves
from services.machine.undo.file_changes import Changer
from services.machine.undo.revert import undo

INLINE_BYTES = 128 << 10
"""A smaller file is read faster than a thread is woken."""

Offset = Annotated[int, about("From a page's last line")]


async def change[T](machine: Machine, call: Call, shown: str, work: Callable[[Changer], T], small: bool = False) -> T:
    """A `small` change is to the file `shown` alone, and may overtake long ones."""
    changer = machine.changer(call)
    target = partial(locate, changer.path_rules, shown, write=True) if small else None
    with explained(shown):
        return await changer.history.change(call, lambda: work(changer), target)


def _require_count(name: str, count: int) -> None:
    if not 0 <= count < 1 << 53:
        raise Invalid(f"{name} can't be {count}. Give a count from 0, or leave it out.")


class ListFiles(Args):
    path: str = "."
    depth: Annotated[int, about("Levels", ge=1, le=32)] = 1
    offset: Offset = 0


@tool("read", read_only=True, idempotent=True)
async def list_files(args: ListFiles, call: Call, machine: Machine) -> str:
    """Lists a folder. Relative paths start at the first root."""
    _require_count("offset", args.offset)
    with explained(args.path):
        return await asyncio.to_thread(list_folder, machine.view(call.caller), args.path, args.depth, args.offset)


class ReadFile(Args):
    path: str
    offset: Annotated[int, about("First line, from 1; negative counts from the end")] = 0
    limit: Annotated[int, about("Lines", ge=1)] | None = None
    column: Annotated[int, about("Bytes to skip in a long line")] = 0


@tool("read", read_only=True, idempotent=True)
async def read_file(args: ReadFile, call: Call, machine: Machine) -> FileText | Image:
    """Reads a text file, about 10 kB at a time, or an image."""
    _require_count("column", args.column)
    view = machine.view(call.caller)
    file, real = open_checked(view, args.path, masked=True)
    with file, explained(args.path):
        found = os.fstat(file.fileno())
        data = file.read(found.st_size) if found.st_size <= INLINE_BYTES else None
        named = named_path(view, args.path)
        if view.may_be_masked(real, named) and (
            mask := await asyncio.to_thread(view.mask_at, real, named, found, data)
        ):
            return read_masked_page(mask, args.path, args.offset, args.limit, args.column)
        if data is None:
            page = await asyncio.to_thread(read_page, file, args.path, args.offset, args.limit, args.column)
        else:
            page = read_page(io.BytesIO(data), args.path, args.offset, args.limit, args.column)
    machine.last_read.note(call.caller.key, real, stamp_of(found), data)
    return page


class WriteFile(Args):
    path: str
    content: str
    append: bool = False
    if_match: Annotated[str, about("Only if its sha256 (file_info) is this")] | None = None
    request_id: Annotated[str, about("A retry with it runs once")] | None = None


@tool("write", destructive=True)
async def write_file(args: WriteFile, call: Call, machine: Machine) -> Changed:
    """Creates, overwrites or appends to a text file, making its folders."""
    write = partial(Changer.write, typed=args.path, content=args.content, append=args.append, if_match=args.if_match)
    return await change(machine, call, args.path, write, small=True)


class EditFile(Args):
    path: str
    old: str
    new: str
    all: bool = False


@tool("write", destructive=True)
async def edit_file(args: EditFile, call: Call, machine: Machine) -> Changed:
    """Replaces the exact text `old`, which must be unique unless `all`. Keeps encoding and line ends."""
    edit = partial(Changer.edit, typed=args.path, old_text=args.old, new_text=args.new, every=args.all)
    return await change(machine, call, args.path, edit, small=True)


class MovePath(Args):
    src: str
    dst: str
    overwrite: bool = False


@tool("write", destructive=True)
async def move_path(args: MovePath, call: Call, machine: Machine) -> Changed:
    """Moves or renames a file or folder. `dst` is its whole new path."""
    return await change(
        machine, call, args.src, lambda changer: moves.move(changer, args.src, args.dst, args.overwrite)
    )


class DeleteFile(Args):
    path: str
    recursive: bool = False


@tool("write", destructive=True)
async def delete_file(args: DeleteFile, call: Call, machine: Machine) -> Changed:
    """Deletes a file, link or folder. It can be undone."""
    return await change(machine, call, args.path, lambda changer: moves.delete(changer, args.path, args.recursive))


class SearchFiles(Args):
    pattern: Annotated[str, about("Regex; (?i) ignores case")] | None = None
    glob: Annotated[str, about("Such as *.py")] | None = None
    path: str = "."
    offset: Offset = 0


@tool("read", read_only=True, idempotent=True)
async def search_files(args: SearchFiles, call: Call, machine: Machine) -> FileText:
    """Finds lines by pattern, or files by glob alone. Skips git-ignored files."""
    _require_count("offset", args.offset)
    if any(len(text) > 8000 or "\0" in text for text in (args.pattern or "", args.glob or "")):
        raise Invalid("A pattern or glob has at most 8000 characters, none of them NUL. Use a simpler one.")
    search = Search(machine.view(call.caller), args.pattern, args.glob)
    try:
        with explained(args.path):
            return await asyncio.to_thread(search.run, args.path, args.offset)
    finally:
        search.stop()


class FileInfo(Args):
    path: str


@tool("read", read_only=True, idempotent=True)
async def file_info(args: FileInfo, call: Call, machine: Machine) -> str:
    """A path's type, size, mode, time, encoding and sha256."""
    with explained(args.path):
        return await asyncio.to_thread(describe_entry, machine.view(call.caller), args.path)


class UndoChange(Args):
    id: Annotated[str, about("An undo id or job id; default: your last change")] = ""


@tool("write", destructive=True)
async def undo_change(args: UndoChange, call: Call, machine: Machine) -> Undone:
    """Takes back what one of your file tool calls or commands changed."""
    return await change(machine, call, "A file to put back", partial(undo, request=Undo(args.id)))
