"""Git as the daemon runs it, outside the sandbox. It only reads settings and objects, which runs no program."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

type Setting = tuple[str, str]
"""The name is as git lists it, with section and key in lower case."""

MAX_CONFIG_BYTES = 1 << 20
TIMEOUT_SEC = 10


@dataclass(frozen=True)
class Git:
    search_path: str

    @property
    def program(self) -> str:
        return shutil.which("git", path=self.search_path) or os.devnull  # Starting that fails.

    def config(self, *words: str, input: bytes = b"", git_dir: str = "") -> str | None:
        """Returns what `git config` prints, or None if it fails. With `git_dir`, it reads that repository's too."""
        environment = os.environ | dict.fromkeys(("GIT_DIR", "GIT_COMMON_DIR"), git_dir or os.devnull)
        environment["PATH"] = self.search_path  # Git may be a wrapper script.
        with suppress(OSError, ValueError, subprocess.TimeoutExpired):
            argv = [self.program, "config", *words]
            done = subprocess.run(argv, input=input, cwd="/", env=environment, capture_output=True, timeout=TIMEOUT_SEC)
            return None if done.returncode else os.fsdecode(done.stdout)
        return None

    def parse(self, config: bytes) -> tuple[Setting, ...] | None:
        """Returns the settings as git itself reads them, or None if it can't."""
        return _parse(self, config) if len(config) < MAX_CONFIG_BYTES else None

    def labelled(self, *words: str, git_dir: str = "") -> list[tuple[str, Setting]]:
        """Lists the settings in force, each after what `--show-origin` or `--show-scope` says of it."""
        fields = (self.config("-lz", *words, git_dir=git_dir) or "").split("\0")[:-1]
        return [(label, _setting(entry)) for label, entry in zip(fields[::2], fields[1::2], strict=True)]


@lru_cache(maxsize=64)
def _parse(git: Git, config: bytes) -> tuple[Setting, ...] | None:
    listed = git.config("-f", "-", "-lz", "--no-includes", input=config)
    return None if listed is None else tuple(map(_setting, listed.split("\0")[:-1]))


def _setting(entry: str) -> Setting:
    name, is_set, value = entry.partition("\n")
    return name, value if is_set else "true"


def is_true(value: str) -> bool:
    return value.lower() not in ("", "false", "no", "off", "0")


def config_text(settings: Iterable[Setting]) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'(["\\])', r"\\\1", text).replace("\n", r"\n") + '"'

    lines = []
    last_header = ""
    for name, value in settings:
        section, *between, key = name.split(".")
        header = f"{section} {quoted('.'.join(between))}" if between else section
        if header != last_header:
            lines.append(f"[{header}]\n")
        last_header = header
        is_bare = re.fullmatch(r"[\w.:/@+*~-]+", value)
        lines.append(f"\t{key} = {value if is_bare else quoted(value)}\n")
    return "".join(lines)
