"""Reads the manual: its pages, their code blocks, and the `hawser` lines in those."""

import re
import shlex
import textwrap
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md"), *CHECKOUT.glob("deploy/**/*.md")])
FIRST_STEPS = CHECKOUT / "docs" / "first-steps.md"
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(CHECKOUT))


def blocks(page, *languages):
    return [textwrap.dedent(text) for language, text in _BLOCK.findall(page.read_text()) if language in languages]


def prose(page):
    return _BLOCK.sub("", page.read_text())


def spans(page):
    """What stands between backquotes."""
    return [" ".join(text.split()) for _, text in re.findall(r"(`+)(.+?)\1(?!`)", prose(page), re.DOTALL)]


def shell_lines(page):
    text = "".join(blocks(page, "sh", "bash", "console")).replace("\\\n", " ")
    return [line.removeprefix("$ ") for line in text.splitlines() if line.strip()]


def promised(line):
    """What a shell line's `# prints:` comment says that its output holds."""
    return line.partition("# prints: ")[2]


def hawser_commands(line):
    """The words after `hawser`, for each command of a shell line that runs it."""
    if "hawser " not in line:
        return []
    lexer = shlex.shlex(re.sub(r'"?\$\((hawser [^)]*)\)"?', r"; \1 ;", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands = [[]]
    for word in lexer:
        if re.fullmatch(r"[|&;<>()]+", word):
            commands.append([])
        elif commands[-1] or not re.match(r"[A-Z_]+=", word):
            commands[-1].append(word)
    return [words[1:] for words in commands if words[:1] == ["hawser"]]
