"""Turns a declared tool's command into a bash script that holds no value, only references to values."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

VALUES = "__values"
_TEXT, _SAFE = "\0", "\1"  # stand in a word for a value that the agent chooses freely, and for any other
_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}", re.ASCII)
_SIMPLE_VARIABLE = re.compile(r"\$\{(\w+)\}|\$\{\{(\w+)\}\}", re.ASCII)
_UNFOLLOWED = {"": re.compile(r"`|\$?\(\(|\$[\[{']|\[\[|<<(?!<)|case\s"), '"': re.compile(r"`|\$(\(\(|[\[{])")}
"""After one of these, quotes follow other rules, or a value may be evaluated."""
_ASSIGNMENT = re.compile(r"\w+=")
_LEADS_A_COMMAND = {"if", "then", "else", "elif", "do", "while", "until", "!", "{", "time", "exec", "command", "env"}
_EVALUATES_ALL = {"eval", "let", "declare", "typeset", "local", "trap", "alias", "ssh", "watch", "cmd", "cmd.exe"}
_POWERSHELL = re.compile(r"(pwsh|powershell)(\.exe)?")
_INTERPRETER = re.compile(r"(ba|da|z|k|a|fi|c|tc)?sh|su|python[\d.]*|node|perl|ruby|php|osascript")
_TAKES_CODE = re.compile(r"-[a-zA-Z]*c[a-z]*|-[a-zA-Z]*[eEpr]|--(eval|command|print)")


@dataclass(frozen=True)
class Template:
    script: str  # takes the values as its arguments, in the order of the names
    leading: frozenset[str]  # the names whose values may begin an argument, and so be read as an option


@dataclass
class _Level:
    """The command line itself, or the inside of a `$(`."""

    quote: str = ""
    word: str | None = None
    words: list[str] = field(default_factory=list)
    redirected: bool = False

    def add(self, text: str) -> None:
        self.word = (self.word or "") + text

    def end_word(self) -> None:
        if self.word is not None:
            if not self.redirected:
                self.words.append(self.word)
            self.word = None
            self.redirected = False

    def end_command(self) -> None:
        self.end_word()
        _check_command(self.words)
        self.words = []


def parse_template(command: str, names: list[str], free_text: Collection[str]) -> Template:
    """Raises `ValueError` wherever a value would not be plain data."""
    script = []
    leading = set()
    levels = [_Level()]
    unfollowed = ""
    at = 0
    while at < len(command):
        level = levels[-1]
        char = taken = command[at]
        variable = _SIMPLE_VARIABLE.match(command, at) if level.quote != "'" else None
        if command.startswith(("{{", "}}"), at):
            level.add(char)
            at += 1
        elif variable and variable[1] in names:
            raise ValueError(f"Write {{{variable[1]}}} without the $ before it")
        elif variable:
            taken = f"${{{variable[1] or variable[2]}}}"
            level.add(taken)
            at += len(variable[0]) - 1
        elif found := _PLACEHOLDER.match(command, at):
            name = found[1]
            if name not in names:
                raise ValueError(f"{found[0]} is not among the parameters. Declare it, or write {{{found[0]}}}")
            if unfollowed:
                raise ValueError(f"{found[0]} can't be kept plain text after {unfollowed}. Pass it to a script instead")
            if "--" not in level.words and re.fullmatch(r"([\0\1]|\$\{?\w*\}?)*", level.word or ""):
                leading.add(name)
            level.add(_TEXT if name in free_text else _SAFE)
            value = f"${{{VALUES}[{names.index(name)}]}}"
            taken = {"": f'"{value}"', '"': f'""{value}', "'": f"'\"{value}\"'"}[level.quote]
            at += len(found[0]) - 1
        elif char == "\\" and level.quote != "'":
            if _PLACEHOLDER.match(command, at + 1):
                raise ValueError("A backslash can't stand before a parameter. Double it")
            escaped = command[at + 1 : at + 2]
            at += 2 if command.startswith(("{{", "}}"), at + 1) else 1
            taken += escaped
            if escaped != "\n":
                level.add(escaped)
        elif char == "#" and not level.quote and level.word is None:
            at = (command + "\n").index("\n", at) - 1
            taken = ""
        elif command.startswith("<<<", at) and not level.quote:
            level.end_word()
            level.redirected = True
            taken = "<<<"
            at += 2
        else:
            hard = _UNFOLLOWED[level.quote].match(command, at) if level.quote != "'" else None
            if hard and (char != "c" or level.word is None):
                unfollowed = unfollowed or hard[0].strip()
            if not unfollowed:
                _follow(levels, char, command[at - 1 : at])
        script.append(taken)
        at += 1
    if not unfollowed and (levels[-1].quote or len(levels) > 1):
        raise ValueError("The command has a quote or a bracket that is never closed")
    for level in levels:
        level.end_command()
    return Template(f'{VALUES}=("$@"); set --; ' + "".join(script), frozenset(leading))


def _follow(levels: list[_Level], char: str, before: str) -> None:
    level = levels[-1]
    if char == "(" and (not level.quote or (level.quote == '"' and before == "$")):
        levels.append(_Level())
    elif char in "'\"" and level.quote in ("", char):
        level.quote = "" if level.quote else char
        level.add("")
    elif level.quote:
        level.add(char)
    elif char == ")" and len(levels) > 1:
        levels.pop().end_command()
    elif char in "<>" or (char in "&|" and before in ("<", ">")):
        level.end_word()
        level.redirected = True
    elif char in "|&;\n":
        level.end_command()
    elif char in " \t":
        level.end_word()
    else:
        level.add(char)


def _check_command(words: list[str]) -> None:
    while words and (words[0] in _LEADS_A_COMMAND or _ASSIGNMENT.match(words[0])):
        words = words[1:]
    if words and words[0].startswith(_TEXT):
        raise ValueError("A parameter can't choose the program, unless it has an enum")
    for at, word in enumerate(words):
        program, rest = word.rpartition("/")[2], words[at + 1 :]
        if (program in _EVALUATES_ALL and not at) or (_POWERSHELL.fullmatch(program) and "-File" not in rest):
            code = rest
        elif _INTERPRETER.fullmatch(program):
            code = _code_among(rest)
        else:
            continue
        if any(_TEXT in each for each in code):
            raise ValueError(
                f"{program} would run a parameter as code. Pipes and quotes work in the command itself; "
                "or pass the value after the code, as in: sh -c 'echo \"$1\"' sh {value}"
            )


def _code_among(arguments: list[str]) -> list[str]:
    """Picks the arguments of an interpreter that are its program text."""
    code = []
    for before, argument in zip(["-", *arguments], arguments, strict=False):
        if _TAKES_CODE.fullmatch(before) or _TAKES_CODE.fullmatch(argument.partition("=")[0]):
            code.append(argument)
        elif not argument.startswith("-") and (before in ("-", "-m") or not before.startswith("-")):
            break
    return code
