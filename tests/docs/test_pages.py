"""What the manual names exists, and what it shows is accepted."""

import re
from functools import cache, reduce
from pathlib import Path

import pytest
import yaml

from services.cli.commands import build_parser, command_names
from services.cli.terminal.usage import Parser
from services.lib.config.layers import parse
from services.lib.config.settings import Settings
from tests.support.manual import CHECKOUT, PAGES, blocks, hawser_commands, name_of, prose, shell_lines, spans

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)
PROJECT_PATH = re.compile(r"(?<![\w./~-])(?:services|bus_schema|scripts|tests|docs|deploy|\.ci)/[\w./*-]*[\w*/]")
FILE_ENDINGS = ("log", "json", "jsonl", "png", "yaml", "py", "md", "db", "html")


class Wrong(Exception):
    pass


@pytest.fixture
def complaint(monkeypatch):
    """What the real parser has against some words."""

    def refuse(self, message):
        raise Wrong(message)

    def complaint(words):
        try:
            _parser().parse_args([word for word in words if word != "--help"])
        except Wrong as wrong:
            return str(wrong)
        return ""

    monkeypatch.setattr(Parser, "error", refuse)
    return complaint


@cache
def _parser():
    return build_parser(command_names())


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.+)$", prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


@each_page
def test_the_projects_files_that_it_names_exist(page):
    named = PROJECT_PATH.findall("\n".join(spans(page) + shell_lines(page)))
    ignored = (CHECKOUT / ".gitignore").read_text().split()  # The reader makes those.
    made = tuple(each.strip("/") for each in ignored if "/" in each.strip("/"))
    assert not [path for path in named if not path.startswith(made) and not any(CHECKOUT.glob(path.rstrip("/")))]


def test_the_readme_leads_to_every_page():
    readme = (CHECKOUT / "README.md").read_text()
    assert not [page for page in map(name_of, PAGES) if page.startswith("docs/") and f"({page}" not in readme]


@each_page
def test_command_lines_parse(page, complaint):
    commands = [words for line in shell_lines(page) for words in hawser_commands(line)]
    assert not [(words, said) for words in commands if (said := complaint(words))]


@each_page
def test_commands_and_options_in_the_text_exist(page, complaint):
    """A sentence may leave out what a command requires, and put a capital name for a value."""
    commands = [words for span in spans(page) for words in hawser_commands(span.replace("\\|", "|"))]
    said = [(words, complaint(words)) for words in commands if words and not words[0].isupper()]
    assert not [each for each in said if re.search(r"does not take|is not known", each[1])]


@each_page
def test_settings_load(page):
    for block in blocks(page, "yaml", "yml"):
        if not {"services", "ingress", "scrape_configs"} & set(yaml.safe_load(block)):  # Those are other programs'.
            parse(block.encode(), Path(name_of(page)), {})


@each_page
def test_settings_in_the_text_exist(page):
    sections = "|".join(Settings.__struct_fields__)
    named = [found[1] for span in spans(page) if (found := re.fullmatch(rf"((?:{sections})\.\w+)(: .*)?", span))]
    text = "\n".join(spans(page) + shell_lines(page))
    named += [name.lower().replace("__", ".") for name in re.findall(r"HAWSER_([A-Z]\w*__\w+)", text)]
    for name in named:
        if not name.endswith(tuple(f".{ending}" for ending in FILE_ENDINGS)):
            reduce(getattr, name.split("."), Settings())
