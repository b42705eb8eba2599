"""What a command runs in its turn: the command after a wrapper, or the code given to an interpreter."""

import base64
import re
import shlex
from dataclasses import dataclass, field
from functools import lru_cache

from services.machine.policy.options import AllBut, split, valued_options
from services.machine.policy.programs import Interpreter, Runner, is_among, is_listed, known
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
def runners_named(name: str) -> list[Runner]:
    return [each for each in known().runners if is_among(name, each.names)]


@lru_cache(maxsize=512)
def interpreter_named(name: str) -> Interpreter | None:
    return next((each for each in known().interpreters if is_among(name, each.names)), None)


def run_by(runner: Runner, name: str, words: Words) -> Nested | None:
    """None if this is not the runner's subcommand."""
    rest, found = words[1:], Nested()
    if runner.markers:
        return Nested([_fed(each, runner, []) for each in _marked(rest, runner.markers.split())])
    for subcommand in runner.after.split():
        rest = tuple(split(rest, valued_options(name), leading=True).operands)
        if not rest or not is_among(rest[0], subcommand):
            return None
        rest = rest[1:]
    valued = AllBut(runner.flags.split()) if runner.flags else runner.values.split()
    arguments = split(rest, valued, leading=not runner.only_options)
    if runner.skip:
        if not arguments.operands:
            return found
        later = split(tuple(arguments.operands[runner.skip :]), valued, leading=True)
        arguments.options += later.options
        arguments.operands = later.operands
    if arguments.values(runner.unless):
        return found
    operands = [] if runner.only_options else arguments.operands
    if scripts := arguments.values(runner.script_options):
        return Nested(code=[("bash", f"{script} {shlex.join(operands)}") for script in scripts])
    if runner.each_is_line:
        return Nested(code=[("bash", line) for line in operands])
    if runner.only_named and not (operands and is_among(operands[0], runner.only_named)):
        return None
    operands = arguments.values("--entrypoint") + operands
    start = 0
    while not runner.joins and start < len(operands):
        if assignment := _ASSIGNMENT.fullmatch(operands[start]):
            found.assigned.append((assignment[1], assignment[2]))
        elif operands[start] != "-":
            break
        start += 1
    command = tuple(operands[start:])
    if runner.feeds and runner.joins:
        command = command[: next((at for at, word in enumerate(command) if word.startswith(":::")), None)] or (HOLE,)
    if not command:
        found.reads_input = bool(runner.joins) and not runner.after
    elif runner.joins == "cmd":
        found.code.append(("cmd", " ".join(word for word in command if not is_listed(word, "start_parameters"))))
    elif runner.joins:
        found.code.append((runner.joins, " ".join(_fed(command, runner, []))))
    else:
        found.commands.append(_fed(command, runner, arguments.values(runner.placeholder_options)))
    return found


def _marked(words: Words, markers: list[str]) -> list[Words]:
    commands, inside = list[list[str]](), False
    for word in words:
        if not inside and word in markers:
            commands.append([])
            inside = True
        elif inside and (word == ";" or (word == "+" and commands[-1][-1:] == ["{}"])):
            inside = False
        elif inside:
            commands[-1].append(word)
    return [tuple(each) for each in commands if each]


def _fed(words: Words, runner: Runner, placeholders: list[str]) -> Words:
    if not runner.feeds:
        return words
    filled = tuple(word.replace(next(filter(None, placeholders), "{}"), HOLE) for word in words)
    return filled if filled != words else (*words, HOLE)


def interpreted_by(program: Interpreter, command: Command) -> Nested:
    words, language = command.words[1:], program.language
    if program.code_is == "rest":
        return _windows_style(program, words)
    if program.code_is == "anywhere":
        return Nested(code=[(language, "\n".join([*words, command.stdin.text if command.stdin else ""]))])
    takes_code = program.code if program.code_is == "value" else ""
    valued = f"{program.values} {takes_code} {program.module} {program.file}".split()
    last = f"{program.code} {program.module}".split() if program.module else []
    arguments = split(words, valued, leading=True, last=last)
    operands, code = arguments.operands, arguments.values(program.code)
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
    """Options in any letter case, of which a beginning is enough."""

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
