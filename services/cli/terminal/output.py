"""Prints results. Text that agents wrote never reaches a terminal raw."""

from collections.abc import Iterable, Sequence

import msgspec

from services.lib.runtime.text import one_line


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def print_result(as_json: bool, value: object, text: str) -> None:
    if as_json:
        print_json(value)
    else:
        print(text)


def print_table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(heads), *([one_line(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
