"""Interprets the glob of a search, as models write it."""

import os
import re
from collections.abc import Callable

from services.lib.tools import Invalid
from services.machine.fs.path_rules import gitignore_matcher

MAX_GLOBS = 64


def _interpretations(glob: str, folders: tuple[str, ...]) -> list[str]:
    """A glob may begin with the searched folder, as results do."""
    for folder in folders:
        start = folder.replace(os.sep, "/") + "/"
        if glob.startswith(start):
            return [glob, "/" + glob.removeprefix(start)]
    return [glob]


def glob_filter(glob: str | None, *folders: str) -> tuple[list[str], Callable[[str], bool]]:
    """Returns options for ripgrep, and a test of relative paths. Its own --glob would bring ignored files back."""
    if not glob or glob.startswith("!"):
        return [f"--glob={glob}"] if glob else [], lambda path: True
    globs = [*_interpretations(plain, folders) for plain in _without_braces(glob.removeprefix("./"))]
    # `[id]` is a folder's real name in many web projects.
    globs += [re.sub(r"[][]", r"\\\g<0>", each) for each in globs if "[" in each and "\\" not in each]
    names = [each.rpartition("/")[2] for each in globs]
    options = []
    if all(name and name != "**" and ":" not in name for name in names):
        options = [*(f"--type-add=wanted:{name}" for name in names), "--type=wanted"]
    try:
        return options, gitignore_matcher(re.sub("^#", r"\\#", each) for each in globs)
    except ValueError, re.error:
        raise Invalid(f"{glob!r} is not a glob such as *.py or src/**/*.ts.") from None


def _without_braces(glob: str) -> list[str]:
    globs = [glob]
    while found := next(filter(None, (re.search(r"\{([^{}]*,[^{}]*)\}", each) for each in globs)), None):
        globs.remove(found.string)
        globs += [found.string[: found.start()] + each + found.string[found.end() :] for each in found[1].split(",")]
        if len(globs) > MAX_GLOBS:
            break
    if len(globs) > MAX_GLOBS or any(each.count("*") > 8 for each in globs):
        raise Invalid(f"A glob has at most {MAX_GLOBS} alternatives and 8 stars. Use a simpler one.")
    return globs
