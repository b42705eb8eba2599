"""Loads what is known about programs. `programs.toml` says what each field means."""

import fnmatch
import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

from services.machine.policy.syntax import Danger


class Wrapper(msgspec.Struct, forbid_unknown_fields=True):
    names: str
    after: str = ""
    values: str = ""
    flags: str = ""
    skip: int = 0
    unless: str = ""
    markers: str = ""
    script_options: str = ""
    only_options: bool = False
    joins: str = ""
    each_is_line: bool = False
    only_named: str = ""
    feeds: bool = False
    placeholder_options: str = ""
    transparent: bool = False
    place: Literal["here", "container", "remote"] = "here"


class Interpreter(msgspec.Struct, forbid_unknown_fields=True):
    names: str
    language: str
    code: str = ""
    code_is: Literal["value", "operand", "rest", "first", "anywhere"] = "value"
    encoded: str = ""
    module: str = ""
    file: str = ""
    values: str = ""
    quits: str = ""
    bare_is_code: bool = False
    prompts: bool = True
    prompt_options: str = ""


class Language(msgspec.Struct, forbid_unknown_fields=True):
    deletes: str = "(?!)"
    opaque: str = "(?!)"
    runs: str = "(?!)"
    starts: str = "(?!)"
    queries: str = "(?!)"


class Known(msgspec.Struct, forbid_unknown_fields=True):
    forms: dict[Danger, list[str]]
    general_forms: dict[Danger, list[str]]
    paths: dict[str, str]
    values: dict[str, str]
    lists: dict[str, str]
    powershell_aliases: dict[str, str]
    wrappers: list[Wrapper]
    interpreters: list[Interpreter]
    languages: dict[str, Language]


@cache
def known() -> Known:
    tables = (Path(__file__).with_name(name).read_text("utf-8") for name in ("forms.toml", "programs.toml"))
    return msgspec.convert(tomllib.loads("\n".join(tables)), Known)


@cache
def cmdlets_by_alias() -> dict[str, str]:
    return {alias: cmdlet for cmdlet, aliases in known().powershell_aliases.items() for alias in aliases.split()}


@cache
def _wildcards(choices: str) -> re.Pattern[str]:
    """Choices are parted by `|` or blanks, and match in any letter case. `*` is any text and `?` one character."""
    each = (fnmatch.translate(one.replace("[", "[[]")) for one in choices.replace("|", " ").split())
    return re.compile("|".join(each) or "(?!)", re.IGNORECASE | re.DOTALL)


def is_among(word: str, choices: str) -> bool:
    return bool(_wildcards(choices).fullmatch(word))


def is_listed(word: str, list_name: str) -> bool:
    return is_among(word, known().lists[list_name])
