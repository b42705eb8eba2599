"""docs/limits.md is the one page of limits, and gives each setting's real default."""

import re
from functools import reduce

from services.lib.config.settings import Settings
from tests.support.manual import CHECKOUT, PAGES, name_of, prose

LIMITS = CHECKOUT / "docs" / "limits.md"


def test_no_other_page_lists_limits():
    assert [name_of(page) for page in PAGES if re.search(r"(?m)^#+ Limits$", prose(page))] == [name_of(LIMITS)]


def test_the_defaults_are_those_of_the_settings():
    found = re.findall(r"`([\w.]+)` \(([\d,]+)\)", prose(LIMITS))
    stated = {name: int(value.replace(",", "")) for name, value in found}
    assert "redis_max_mb" in stated
    assert stated == {name: reduce(getattr, name.split("."), Settings()) for name in stated}
