"""Windows' cmd has no parser to ask, so a line is cut at its operators."""

import re

from services.machine.policy.syntax import HOLE, Command, Input, Script

_TOKEN = re.compile(r'\d?>>?&?|[&|()\n<]|(?:"[^"\n]*+"?|\^.|[^\s"&|()<>^;,])++')
_VARIABLE = re.compile(r"%%?~?[a-zA-Z]\b(?!%)|%[^%\s]++%|![^!\s]++!")
_PREFIX = re.compile(
    r"@|(?:else|do|call) |if (?:/i )?(?:not )?"
    r"(?:(?:exist|defined|errorlevel) \S+|\S+ (?:==|equ|neq|lss|leq|gtr|geq) \S+|\S+) ",
    re.IGNORECASE,
)


def parse(line: str) -> Script:
    script = Script(plain=False)
    words: list[str] = []
    stdin = None
    redirect = ""
    for token in [*_TOKEN.findall(line), "\n"]:
        word = _VARIABLE.sub(HOLE, re.sub(r'\^(.)|"', r"\1", token))
        if token in "&|()\n":
            if command := _without_prefixes(words):
                script.commands.append(Command(command, stdin, captured=token == "|"))
            words, redirect = [], ""
            stdin = Input(HOLE, "pipe") if token == "|" else None
        elif re.fullmatch(r"\d?>>?&?|<", token):
            redirect = token
        elif redirect:
            if redirect.endswith(">") and word.lower() != "nul":
                script.commands.append(Command((), writes=(word,)))
            redirect = ""
        else:
            words.append(word)
    return script


def _without_prefixes(words: list[str]) -> tuple[str, ...]:
    """Returns what follows `if exist a`, `do` and the like, with `del/q` as two words."""
    text = "".join(word.replace(" ", "\x01") + " " for word in words)
    start = 0
    while prefix := _PREFIX.match(text, start):
        start = prefix.end()
    rest = re.sub(r"^(\w+)(?=/\w\b)", r"\1 ", text[start:])
    return tuple(word.replace("\x01", " ") for word in rest.split())
