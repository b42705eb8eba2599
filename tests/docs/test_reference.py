"""The references are what the code would write now."""

import pytest

from scripts.reference_pages import FOLDER, PAGES


@pytest.mark.parametrize("name", PAGES)
def test_a_reference_is_current(name):
    assert (FOLDER / name).read_text() == PAGES[name](), "Run scripts/reference."


def test_every_setting_is_described():
    rows = [line for line in PAGES["settings.md"]().splitlines() if line.startswith("| `")]
    assert rows and not [row for row in rows if row.endswith("|  |")]
