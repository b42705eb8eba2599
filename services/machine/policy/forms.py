"""Matches one command against the forms in `forms.toml`, which describes their notation."""

import posixpath
import re
from collections.abc import Container
from dataclasses import replace
from functools import lru_cache
from itertools import islice

from services.machine.policy.options import Arguments, arguments_of
from services.machine.policy.programs import is_among, is_listed, known
from services.machine.policy.syntax import HOLE, Command, Danger, Words, program_name

type Forms = list[tuple[Danger, list[str]]]


def danger_of(command: Command, ignored: Container[Danger] = ()) -> tuple[Danger, Words] | None:
    """Returns the gravest danger, with the words that make it one."""
    name = program_name(command.words[0])
    forms = _forms_of(name)
    if not forms:
        return None
    if found := _first_match(forms, command, ignored):
        return found
    if is_listed(name, "with_subcommands") and "".join(arguments_of(command.words).operands[:1]).startswith(HOLE):
        return "opaque", (name, HOLE)
    return None


def guessed_danger(command: Command, ignored: Container[Danger]) -> tuple[Danger, Words] | None:
    """Returns what the words alone suggest, whatever the program."""
    words = [command.words[0]]
    rest = iter(command.words[1:])
    for word in rest:
        option, has_value, _ = word.partition("=")
        if not is_listed(option, "text_options"):
            words.append(word)
        elif not has_value:
            next(rest, None)
    if command.stdin and " " in command.stdin.text:
        words.append(command.stdin.text)
    return _first_match(_forms_of(program_name(words[0]), general=True), replace(command, words=tuple(words)), ignored)


def _first_match(forms: Forms, command: Command, ignored: Container[Danger]) -> tuple[Danger, Words] | None:
    arguments = arguments_of(command.words)
    for danger, terms in forms:
        words = None if danger in ignored else _match(terms, command, arguments)
        if words is not None:
            rest = [word for word in command.words[1:] if word not in words]
            if rest in (["--help"], ["--version"], ["/?"], ["-?"]) and rest[0] == command.words[-1]:
                return None
            return danger, (program_name(command.words[0]), *words)
    return None


def is_path_among(word: str, paths: str) -> bool:
    path = posixpath.normpath(re.sub("/+", "/", word.replace("\\", "/").removeprefix("of=")))
    return bool(re.fullmatch(known().paths[paths], path, re.IGNORECASE | re.VERBOSE))


@lru_cache(maxsize=1024)
def _forms_of(name: str, general: bool = False) -> Forms:
    table = known().general_forms if general else known().forms
    every = ((danger, form.split()) for danger, forms in table.items() for form in forms)
    return [(danger, terms[1:]) for danger, terms in every if _is_named(name, terms[0])]


def _is_named(name: str, names: str) -> bool:
    # Most are plain names, and compiling a pattern for each would delay the first command.
    return any(is_among(name, each) if "*" in each else name == each for each in names.split("|"))


def _match(terms: list[str], command: Command, arguments: Arguments) -> list[str] | None:
    """Returns the words that the terms match, or None if one of them fails."""
    words: list[str] = []
    operands = iter(arguments.operands)
    anywhere = False
    for term in terms:
        if term == "...":
            anywhere = True
        elif term == "$":
            if next(operands, None) is not None:
                return None
        elif term[0] == "!":
            if _find(term[1:], command, arguments, abbreviated=False) is not None:
                return None
        else:
            if term[0] in "-@^<":
                found = _find(term, command, arguments, abbreviated=True)
            else:
                candidates = operands if anywhere else islice(operands, 1)
                found = next((word for word in candidates if _matches(word, term)), None)
            if found is None:
                return None
            words += [] if term == "*" else [found]
            anywhere = False
    return words


def _matches(word: str, term: str) -> bool:
    if term == "HOLE":
        return word.startswith(HOLE)
    return is_path_among(word, term[1:-1]) if term[0] == "{" and len(term) > 2 else is_among(word, term)


def _find(term: str, command: Command, arguments: Arguments, *, abbreviated: bool) -> str | None:
    if term in ("<", ">"):
        return term if {"<": command.stdin, ">": command.captured}[term] else None
    if term == "<0":
        return "<" if command.stdin and not command.stdin.text.strip() else None
    if term[0] == "^":
        after = command.words[command.words.index(arguments.operands[0]) + 1 :]
        return _find(term[1:], command, arguments_of((command.words[0], *after)), abbreviated=abbreviated)
    if term[0] == "@":
        return next((word for word in command.words[1:] if _matches(word, term[1:])), None)
    for choice in term.split("|"):
        for word in arguments.spelled:
            name = word.partition("=")[0]
            if len(choice) == 2 and choice != "--":
                if not word.startswith("--") and choice[1] in word and arguments.values(choice):
                    return word
            elif is_among(name, choice) or (abbreviated and name[:2] == "--" and name[3:] and choice.startswith(name)):
                return word
    return None
