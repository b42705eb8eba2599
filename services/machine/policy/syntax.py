"""What every parser makes of a line."""

import re
from dataclasses import dataclass, field
from typing import Literal

HOLE = "\0"
"""Stands in a word for text that is known only at run time. No command line can hold this character."""

type Words = tuple[str, ...]
type Danger = Literal["system", "interactive", "deletes", "opaque"]


@dataclass(frozen=True)
class Input:
    text: str
    source: Literal["here", "pipe", "file"]


@dataclass(frozen=True)
class Command:
    words: Words
    stdin: Input | None = None
    captured: bool = False  # its output goes to a pipe or a file
    writes: Words = ()  # files that its redirections open for writing
    truncates: bool = False
    danger: Danger | None = None  # what the syntax alone shows


@dataclass
class Script:
    commands: list[Command] = field(default_factory=list)
    assigned: list[tuple[str, str]] = field(default_factory=list)
    plain: bool = True
    """It holds only commands of literal words, in pipes and chains: the shell itself reads and writes nothing."""


def shown(words: Words) -> str:
    return " ".join(words).replace(HOLE, "$…")


def program_name(word: str) -> str:
    """Returns the name in lower case, without its folder or a Windows extension."""
    return re.sub(r"\.(exe|com|cmd|bat)$", "", re.split(r"[/\\]", word)[-1].lower().rstrip("␍"))


def printed(command: Command) -> str:
    """Returns what a command writes to its output, or HOLE where the line does not show that."""
    match command.words:
        case ("echo" | "printf", *rest):
            return " ".join(word for word in rest if word not in ("-n", "-e", "%s", "%s\\n")).replace("\\n", "\n")
        case (":" | "true", *_):
            return ""
        case ("cat",) if command.stdin:
            return command.stdin.text
    return HOLE
