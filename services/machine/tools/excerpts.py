"""Cuts a long text into pages, by character offset."""

from services.lib.tools import Invalid
from services.lib.tools.paging import PAGE_BYTES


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
