"""The owner's rules: leading words, or /regex/."""

import re
import shlex
from dataclasses import dataclass
from functools import lru_cache

from services.machine.policy.options import arguments_of
from services.machine.policy.programs import cmdlets_by_alias
from services.machine.policy.syntax import Words, program_name, shown
from services.machine.policy.trace import Step


class BadRule(Exception):
    """The message quotes the rule and says what is wrong with it."""


@dataclass(frozen=True)
class Rule:
    text: str
    words: Words = ()
    pattern: re.Pattern[str] | None = None

    def matches(self, words: Words) -> bool:
        """Matches strictly, for rules that permit: `ls` is not `./ls`."""
        if self.pattern:
            return bool(self.pattern.search(shown(words)))
        return words[: len(self.words)] == self.words

    def catches(self, words: Words) -> bool:
        """Matches widely, for rules that forbid: `git push -f` is also `/usr/bin/git -C a push origin -uf`."""
        name = program_name(words[0])
        if self.pattern:
            spellings = (words, (name, *words[1:]), (name, *arguments_of(words).operands))
            return any(map(self.matches, spellings))
        if name != program_name(self.words[0]):
            return False
        wanted, given = arguments_of(self.words), arguments_of(words)
        leads = given.operands[: len(wanted.operands)] == wanted.operands
        return leads and all(option in given.options for option in wanted.options)

    def names(self, form: Words) -> bool:
        """Tells whether the rule spells out each word of a dangerous form."""
        spelled = self.words
        if self.pattern:
            spelled = tuple(re.split(r"[^\w./=:-]+", re.sub(r"\\[bsSdwAZ]|\\", " ", self.text[1:-1])))
        mentioned = {*spelled, *map(program_name, spelled)}
        return all(word in mentioned for word in form)

    def covers(self, step: Step) -> bool:
        """`uv run pytest` covers the `pytest` that it runs, and `uv run` does not."""
        if self.matches(step.words):
            return self.names(step.form)
        return self.names(step.form or step.words[:1]) and any(map(self.matches, step.outer))


@lru_cache(maxsize=32)
def read_rules(texts: tuple[str, ...], shell: str) -> list[Rule]:
    rules = []
    for text in filter(None, map(str.strip, texts)):
        try:
            if len(text) > 2 and text[0] == text[-1] == "/":
                flags = re.IGNORECASE if shell == "powershell" else re.NOFLAG
                rules.append(Rule(text, pattern=re.compile(text[1:-1], flags)))
            else:
                rules.append(Rule(text, tuple(shlex.split(text.replace("\\", "\\\\") if shell != "bash" else text))))
        except (re.error, ValueError) as error:
            raise BadRule(f"{text!r} is not a valid rule ({error})") from None
    if shell == "powershell":
        for rule in [rule for rule in rules if rule.words]:
            name, *arguments = rule.words
            rules.append(Rule(rule.text, fold((cmdlets_by_alias().get(name.lower(), name), *arguments))))
    return rules


def fold(words: Words) -> Words:
    """PowerShell minds letter case neither in a command's name nor in a cmdlet's arguments."""
    return tuple(map(str.lower, words)) if "-" in words[0] else (words[0].lower(), *words[1:])
