"""Results are paged near one size, so that no tool floods an agent's context."""

from collections.abc import Iterable

from services.lib.tools.errors import Invalid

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


def excerpt(text: str, offset: int) -> str:
    """Returns one page, cut at a line's end where one is near, with a last line that says how to get the next."""
    if offset and offset >= len(text):
        raise Invalid(f"The text has {len(text)} characters, so nothing is at offset {offset}. Start at 0.")
    page = text[offset : offset + PAGE_BYTES].encode(errors="replace")[:PAGE_BYTES].decode(errors="ignore")
    if offset + len(page) >= len(text):
        return page
    page = page[: page.rfind("\n", len(page) // 2) + 1 or None]
    end = offset + len(page)
    return f"{page.removesuffix('\n')}\n[{end} of {len(text)} characters. For more: offset={end}]"
