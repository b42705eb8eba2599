"""Tells a command's options from its operands."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from services.machine.policy.programs import is_among, known
from services.machine.policy.syntax import Words, program_name


@dataclass
class Arguments:
    options: list[tuple[str, str]] = field(default_factory=list)  # each with its value; `-rf` is `-r` and `-f`
    operands: list[str] = field(default_factory=list)
    spelled: list[str] = field(default_factory=list)  # the words that are options, as they were typed

    def values(self, names: str) -> list[str]:
        wanted = names.split()
        return [value for name, value in self.options if name in wanted]


@dataclass(frozen=True)
class AllBut:
    """The options that take a value, for a program that has few without one."""

    flags: Container[str]

    def __contains__(self, option: object) -> bool:
        return option not in self.flags


def split(words: Iterable[str], valued: Container[str], leading: bool = False, last: Container[str] = ()) -> Arguments:
    """With `leading`, options end at the first operand. They always end at `--`, and after one of `last`."""
    found = Arguments()
    rest = iter(words)
    for word in rest:
        if word == "--":
            found.spelled.append(word)
            break
        if len(word) < 2 or not (word[0] == "-" or (word[0] == "+" and word in valued)):
            found.operands.append(word)
            if leading:
                break
            continue
        found.spelled.append(word)
        name, equals, value = word.partition("=")
        is_long_with_one_dash = len(name) > 2 and not isinstance(valued, AllBut) and name in valued
        if word.startswith(("--", "+")) or is_long_with_one_dash:
            found.options.append((name, next(rest, "") if name in valued and not equals else value))
        else:
            for index, letter in enumerate(word[1:], 2):
                if f"-{letter}" in valued:
                    found.options.append((f"-{letter}", word[index:] or next(rest, "")))
                    break
                found.options.append((f"-{letter}", ""))
        if found.options[-1][0] in last:
            break
    found.operands += rest
    return found


@lru_cache(maxsize=512)
def valued_options(program: str) -> list[str]:
    return [*options.split() for names, options in known().values.items() if is_among(program, names)]


def arguments_of(words: Words) -> Arguments:
    return split(words[1:], valued_options(program_name(words[0])))
