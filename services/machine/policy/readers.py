"""Knows the lines that change no file. Whatever is in doubt counts as writing."""

import re
from itertools import pairwise

from services.machine.policy.syntax import HOLE
from services.machine.policy.trace import Step, Trace

_READERS = {
    *(
        "ls",
        "cat",
        "head",
        "tail",
        "wc",
        "grep",
        "egrep",
        "fgrep",
        "nl",
        "cut",
        "tr",
        "cmp",
        "diff",
        "jq",
        "stat",
        "du",
    ),
    *("df", "pwd", "cd", "echo", "printf", "true", "false", "test", "[", "which", "sleep", "uname", "whoami", "id"),
    *("basename", "dirname", "realpath", "readlink"),
}
_GIT_READERS = {"status", "log", "diff", "show", "blame", "ls-files", "rev-parse"}
_WILDCARDS = ("*", "?", "[", "{")
_PATTERN_OPTIONS = ("-name", "-iname", "-path", "-g", "--glob")
_WRITING_OPTIONS = {
    "find": re.compile("-(delete|exec|ok|fprint|fls)"),
    "rg": re.compile("--(pre|hostname-bin)"),
    "git": re.compile("--(ou|ext)"),
}


def only_reads(trace: Trace) -> bool:
    writes = trace.assigned or trace.written.keys() - {"/dev/null"}
    return bool(trace.steps) and not writes and all(map(_reads, trace.steps))


def _reads(step: Step) -> bool:
    program, *arguments = step.words
    if step.danger or program not in _WRITING_OPTIONS:
        return not step.danger and program in _READERS
    if program == "git" and not (arguments and arguments[0] in _GIT_READERS):
        return False
    # A wildcard could match a file that is named like an option.
    may_expand = any(word[:1] in _WILDCARDS and before not in _PATTERN_OPTIONS for before, word in pairwise(step.words))
    return not may_expand and not any(HOLE in word or _WRITING_OPTIONS[program].match(word) for word in arguments)
