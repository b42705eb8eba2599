"""docs/limits.md: the tables of limits that end the topic pages, as one."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
PAGE = DOCS / "limits.md"
HEAD = """# Limits

Every limit of size, nesting and rate, with the page that explains it. A value named as a setting can be changed.
`scripts/reference` gathers this table from those pages.

| topic | limit | value | past it |
|---|---|---|---|
"""
_TABLE = re.compile(r"^\| *limit *\| *value *\| *past it *\|\n\|[-| ]+\|\n((?:\|.*\n)+)", re.MULTILINE)


def rows_of(text):
    return [row for table in _TABLE.findall(text) for row in table.splitlines()]


def limits_page():
    pages = sorted(set(DOCS.glob("*.md")) - {PAGE})
    return HEAD + "".join(
        f"| [{page.stem.replace('-', ' ')}]({page.name}) {row.replace('](#', f']({page.name}#')}\n"
        for page in pages
        for row in rows_of(page.read_text())
    )


if __name__ == "__main__":
    PAGE.write_text(limits_page())
