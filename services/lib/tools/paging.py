"""Results are paged near one size, so that no tool floods an agent's context."""

from collections.abc import Iterable

PAGE_BYTES = 10_000


def fill_page(lines: Iterable[str], size: int = PAGE_BYTES) -> tuple[list[str], bool]:
    """Returns the first lines that fit a page (at least one), and whether any are left."""
    page: list[str] = []
    for line in lines:
        size -= len(line.encode(errors="replace")) + 1
        if size < 0 and page:
            return page, True
        page.append(line)
    return page, False
