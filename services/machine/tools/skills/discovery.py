"""Finds skills on the disk, and reads their files."""

import os
import re
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import yaml

from services.lib.runtime.text import one_line
from services.lib.tools import Failed, Invalid, NotFound, Refused
from services.machine.fs.path_rules import PathRules
from services.machine.fs.paths import absolute, is_within, real_path
from services.machine.fs.platforms import open_reader
from services.machine.fs.text import Encoding, is_binary, readable

MAX_DEPTH = 6
MAX_FOLDERS = 10_000
MAX_FILE_BYTES = 4 << 20
MAX_FRONT_BYTES = 16 << 10
MAX_LISTED_FILES = 40

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---", re.DOTALL | re.MULTILINE)
_SKIPPED = (".git", "node_modules", "__pycache__")


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    folder: str  # real
    file: str  # SKILL.md, as it is spelled there


def find_skills(dirs: tuple[str, ...], path_rules: PathRules) -> list[Skill]:
    """Of two with one name, the later gets a number."""
    skills: dict[str, Skill] = {}
    for folder, file, seen_as in _skill_folders(dirs, path_rules):
        skill = _described(Skill(one_line(seen_as, 64), "", folder, file), path_rules)
        name = skill.name
        number = 1
        while name.casefold() in skills:
            number += 1
            name = f"{skill.name}-{number}"
        skills[name.casefold()] = replace(skill, name=name)
    return sorted(skills.values(), key=lambda skill: skill.name.casefold())


def _skill_folders(dirs: tuple[str, ...], path_rules: PathRules) -> Iterator[tuple[str, str, str]]:
    seen: set[str] = set()
    for top in dirs:
        todo = deque([(os.path.abspath(os.path.expanduser(top)), 0)])
        while todo:
            path, depth = todo.popleft()
            folder = real_path(path)
            if folder in seen or path_rules.is_protected(folder) or path_rules.is_sensitive(folder, folder=True):
                continue
            seen.add(folder)
            if len(seen) > MAX_FOLDERS:
                raise Failed(f"skills.dirs holds over {MAX_FOLDERS} folders. Ask the owner to name narrower ones.")
            with suppress(OSError):
                names = sorted(os.listdir(folder))
                if file := next((name for name in names if name.lower() == "skill.md"), None):
                    yield folder, file, os.path.basename(path)
                elif depth < MAX_DEPTH:
                    below = (os.path.join(folder, name) for name in names if name not in _SKIPPED)
                    todo += [(each, depth + 1) for each in below if os.path.isdir(each)]


def _described(skill: Skill, path_rules: PathRules) -> Skill:
    try:
        head = read_text(skill, skill.file, path_rules, head=MAX_FRONT_BYTES)
        front = _FRONT_MATTER.match(re.sub(r"\r\n?", "\n", head))
        # Every value is text, so `name: 2048` is a name like any other.
        fields = yaml.load(front[1], yaml.BaseLoader) if front else {}
    except Failed as error:
        return replace(skill, description=f"({error})")
    except yaml.YAMLError, RecursionError:
        # The usual cause is a colon in the description.
        fields = dict(re.findall(r"^(name|description): *(.+)", front[1] if front else "", re.MULTILINE))
    pairs = fields.items() if isinstance(fields, dict) else ()
    texts = {name: value for name, value in pairs if isinstance(value, str)}
    description = one_line(texts.get("description", ""), 1024) or "(its front matter gives no description)"
    return replace(skill, name=one_line(texts.get("name", ""), 64) or skill.name, description=description)


def read_text(skill: Skill, file: str, path_rules: PathRules, head: int = 0) -> str:
    """Reads only the first `head` bytes, if that is given."""
    real = real_path(absolute(file, skill.folder))
    shown = one_line(file)
    if not is_within(real, skill.folder):
        raise Refused(f"{shown} leads outside the skill's folder. Name a file inside it.")
    if path_rules.is_protected(real) or path_rules.is_sensitive(real) or path_rules.mask_at(real):
        raise Refused(f"{shown} is protected or has a sensitive name, so it is refused. Ask the owner.")
    try:
        if not stat.S_ISREG(os.stat(real).st_mode):
            raise Invalid(f"{shown} is not a file. {describe_files(skill, path_rules)}")
        with open_reader(real) as opened:
            data = opened.read(head or MAX_FILE_BYTES + 1) or b""
    except OSError as error:
        others = describe_files(skill, path_rules)
        raise NotFound(f"{shown} can't be read: {error.strerror}. {others}".strip()) from None
    if len(data) > MAX_FILE_BYTES or is_binary(data):
        raise Invalid(f"{shown} is binary or over {MAX_FILE_BYTES >> 20} MiB. Only text files can be read here.")
    return readable(Encoding.of(data).decode(data, shown))


def describe_files(skill: Skill, path_rules: PathRules) -> str:
    """Names the skill's other files, on one line."""
    names = []
    for folder, folders, files in islice(os.walk(skill.folder), MAX_FOLDERS):
        below = sorted(set(folders).difference(_SKIPPED))
        folders[:] = [name for name in below if not path_rules.is_protected(os.path.join(folder, name))]
        for file in sorted(files):
            path = os.path.join(folder, file)
            name = os.path.relpath(path, skill.folder)
            if name != skill.file and not path_rules.is_protected(path) and not path_rules.is_sensitive(path):
                names.append(one_line(name))
            if len(names) > MAX_LISTED_FILES:
                return f"[Files for `file`: {', '.join(names[:-1])}, …]"
    return f"[Files for `file`: {', '.join(names)}]" if names else ""
