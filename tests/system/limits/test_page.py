import re

from scripts.limits_page import DOCS, PAGE, rows_of


def test_no_table_of_limits_is_missed():
    for page in set(DOCS.glob("*.md")) - {PAGE}:
        for section in re.findall(r"^#+ Limits\n(.*?)(?=^#|\Z)", page.read_text(), re.MULTILINE | re.DOTALL):
            rows = [line for line in section.splitlines() if re.match(r"\|(?! limit \||---)", line)]
            assert rows == rows_of(section), f"{page.name}: head the table | limit | value | past it |"
