"""Finds what a command runs in its turn: the command after a wrapper, or the code given to an interpreter."""

import base64
import re
import shlex
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile

from services.machine.policy.options import AllBut, split, valued_options
from services.machine.policy.programs import Interpreter, Wrapper, is_among, is_listed, known
from services.machine.policy.syntax import HOLE, Command, Words

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


@dataclass
class Nested:
    commands: list[Words] = field(default_factory=list)
    code: list[tuple[str, str]] = field(default_factory=list)  # language and text
    files: list[str] = field(default_factory=list)  # scripts
    arguments: Words = ()  # of the script
    assigned: list[tuple[str, str]] = field(default_factory=list)
    reads_input: bool = False  # it takes its code from its input


@lru_cache(maxsize=512)
def wrappers_named(name: str) -> list[Wrapper]:
    return [each for each in known().wrappers if is_among(name, each.names)]


@lru_cache(maxsize=512)
def interpreter_named(name: str) -> Interpreter | None:
    return next((each for each in known().interpreters if is_among(name, each.names)), None)


def wrapped_by(wrapper: Wrapper, name: str, words: Words) -> Nested | None:
    """Returns None if this is not the wrapper's subcommand."""
    rest = words[1:]
    if wrapper.markers:
        commands = _commands_after(rest, wrapper.markers.split())
        return Nested([_with_fed_arguments(each, wrapper, []) for each in commands])
    for subcommand in wrapper.after.split():
        rest = tuple(split(rest, valued_options(name), leading=True).operands)
        if not rest or not is_among(rest[0], subcommand):
            return None
        rest = rest[1:]
    valued = AllBut(wrapper.flags.split()) if wrapper.flags else f"{wrapper.values} {wrapper.script_options}".split()
    arguments = split(rest, valued, leading=not wrapper.only_options)
    if wrapper.skip:
        if not arguments.operands:
            return Nested()
        later = split(arguments.operands[wrapper.skip :], valued, leading=True)
        arguments.options += later.options
        arguments.operands = later.operands
    if arguments.values(wrapper.unless):
        return Nested()
    operands = [] if wrapper.only_options else arguments.operands
    if scripts := arguments.values(wrapper.script_options):
        return Nested(code=[("bash", f"{script} {shlex.join(operands)}") for script in scripts])
    if wrapper.each_is_line:
        return Nested(code=[("bash", line) for line in operands])
    if wrapper.only_named and not (operands and is_among(operands[0], wrapper.only_named)):
        return None
    operands = arguments.values("--entrypoint") + operands
    found = Nested()
    start = 0
    while not wrapper.joins and start < len(operands):
        if assignment := _ASSIGNMENT.fullmatch(operands[start]):
            found.assigned.append((assignment[1], assignment[2]))
        elif operands[start] != "-":
            break
        start += 1
    command = tuple(operands[start:])
    if wrapper.feeds and wrapper.joins:
        command = tuple(takewhile(lambda word: not word.startswith(":::"), command)) or (HOLE,)
    if not command:
        found.reads_input = bool(wrapper.joins) and not wrapper.after
    elif wrapper.joins == "cmd":
        found.code.append(("cmd", " ".join(word for word in command if not is_listed(word, "start_parameters"))))
    elif wrapper.joins:
        found.code.append((wrapper.joins, " ".join(_with_fed_arguments(command, wrapper, []))))
    else:
        found.commands.append(_with_fed_arguments(command, wrapper, arguments.values(wrapper.placeholder_options)))
    return found


def _commands_after(words: Words, markers: list[str]) -> list[Words]:
    commands: list[list[str]] = []
    inside = False
    for word in words:
        if not inside and word in markers:
            commands.append([])
            inside = True
        elif inside and (word == ";" or (word == "+" and commands[-1][-1:] == ["{}"])):
            inside = False
        elif inside:
            commands[-1].append(word)
    return [tuple(each) for each in commands if each]


def _with_fed_arguments(words: Words, wrapper: Wrapper, placeholders: list[str]) -> Words:
    if not wrapper.feeds:
        return words
    filled = tuple(word.replace(next(filter(None, placeholders), "{}"), HOLE) for word in words)
    return filled if filled != words else (*words, HOLE)


def interpreted_by(program: Interpreter, command: Command) -> Nested:
    words = command.words[1:]
    language = program.language
    if program.code_is == "rest":
        return _windows_style(program, words)
    if program.code_is == "anywhere":
        return Nested(code=[(language, "\n".join([*words, command.stdin.text if command.stdin else ""]))])
    takes_code = program.code if program.code_is == "value" else ""
    valued = f"{program.values} {takes_code} {program.module} {program.file}".split()
    last = f"{program.code} {program.module}".split() if program.module else []
    arguments = split(words, valued, leading=True, last=last)
    operands = arguments.operands
    code = arguments.values(program.code)
    if module := arguments.values(program.module):
        return Nested([(module[0], *operands)])
    if code and takes_code:
        # `node -p -e CODE`: the first option took the second for its value.
        return Nested(code=[(language, "\n".join(operands[:1] if code[0] in valued else code))])
    if arguments.values(program.quits):
        return Nested()
    if files := arguments.values(program.file):
        return Nested(files=files)
    if code or program.code_is == "first":
        return Nested(code=[(language, text) for text in operands[:1]])
    if not operands or is_listed(operands[0], "input_files") or (language == "bash" and arguments.values("-s")):
        return Nested(reads_input=True, files=[each for each in operands[:1] if each.startswith("/dev/fd/")])
    stays = bool(arguments.values(program.prompt_options))
    return Nested(files=operands[:1], arguments=tuple(operands[1:]), reads_input=stays)


def _windows_style(program: Interpreter, words: Words) -> Nested:
    """An option may be in any letter case, and its beginning is enough."""

    def is_one_of(word: str, options: str) -> bool:
        return len(word) > 1 and any(each.startswith(re.sub("^--", "-", word.lower())) for each in options.split())

    rest = iter(words)
    for word in rest:
        if word[:2].lower() in program.code.split() and word[0] == "/" and program.language == "cmd":
            return Nested(code=[("cmd", " ".join([word[2:], *rest]))])
        if is_one_of(word, program.code):
            code = " ".join(rest)
            return Nested(reads_input=True) if code == "-" else Nested(code=[(program.language, code)])
        if is_one_of(word, program.encoded):
            try:
                code = base64.b64decode(next(rest, ""), validate=True).decode("utf-16-le")
            except ValueError:
                code = HOLE
            return Nested(code=[(program.language, code)])
        if is_one_of(word, program.file):
            file = next(rest, "-")
            return Nested(reads_input=True) if file == "-" else Nested(files=[file])
        if is_one_of(word, program.quits) and word == words[-1]:
            return Nested()
        if is_one_of(word, f"{program.values} {program.quits}"):
            next(rest, "")
        elif not word.startswith(("-", "/")) and program.bare_is_code:
            return Nested(code=[(program.language, " ".join([word, *rest]))])
        elif word.lower().endswith(".ps1"):
            return Nested(files=[word])
    return Nested(reads_input=True)
