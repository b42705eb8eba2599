"""Shows a patch, and the list of its files, to a person at a terminal."""

import re

from bus_schema.diff import FileChange
from services.lib.runtime.text import visible

_HUNK_COLOURS = {"+": "32", "-": "31", "@": "36"}
_BOLD = "1"


class PatchPainter:
    """Spells out what a terminal would obey. A page may end inside a line, so it remembers that line's colour."""

    def __init__(self, coloured: bool) -> None:
        self._coloured = coloured
        self._in_hunks = False
        self._colour = ""
        self._at_line_start = True

    def paint(self, page: bytes) -> str:
        text = visible(page.decode(errors="backslashreplace"))
        return "".join(map(self._paint_line, re.findall(r"[^\n]*\n|[^\n]+", text))) if self._coloured else text

    def _paint_line(self, line: str) -> str:
        if self._at_line_start:
            self._in_hunks = line.startswith("@") or (self._in_hunks and not line.startswith("d"))
            self._colour = _HUNK_COLOURS.get(line[0], "") if self._in_hunks else _BOLD
        text, newline, _ = line.partition("\n")
        self._at_line_start = bool(newline)
        return f"\x1b[{self._colour}m{text}\x1b[m{newline}" if self._colour else line


def stat_line(file: FileChange) -> str:
    counts = "binary" if file.binary else f"+{file.added} -{file.removed}"
    name = f"{file.old_name} => {file.name}" if file.old_name else file.name
    remark = "".join(f" ({words})" for words in (file.mode, file.remark) if words)
    return single_line(f"{file.status:<8}  {counts:<13} {name}{remark}")


def single_line(text: str) -> str:
    """A file's name may hold a line break."""
    return visible(text).replace("\n", "\\n")
