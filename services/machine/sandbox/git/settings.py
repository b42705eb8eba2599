"""The owner's git settings, rewritten for a sandbox.

Each included file becomes a copy under the same condition, so git itself works out what holds for each repository.
"""

import hashlib
import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from services.lib.config.home import write_private
from services.machine.fs.path_rules import PathRules
from services.machine.fs.platforms import open_reader
from services.machine.fs.secrets.names import NOT_SENSITIVE, SENSITIVE_FILES
from services.machine.sandbox.environment import search_path
from services.machine.sandbox.git.program import MAX_CONFIG_BYTES, Git, Setting, config_text, is_true
from services.machine.sandbox.git.rules import GITS_SECTIONS, remotes_in, shown
from services.machine.sandbox.layout import Layout
from services.machine.sandbox.toolchains import is_within_any

type Stamp = tuple[int, ...]

MAX_INCLUDE_DEPTH = 10  # as in git
MAX_LINKS = 40
OWNERS_KEY = "hawser"  # as in `inside/sign.py`
NAMES_A_FILE = ("core.excludesfile", "core.attributesfile", "commit.template", "gpg.ssh.allowedsignersfile")
MASKED_FILTER = "hawser-masked"
_IS_NO_MASKED_COPY = "test -w %f || git cat-file -e HEAD:%f 2>/dev/null"
IN_SANDBOX = (
    # Not even `git add -f` takes a masked copy, which is read-only and untracked. Other files may have its name.
    (f"filter.{MASKED_FILTER}.clean", f"{_IS_NO_MASKED_COPY} && exec cat; echo %f is a masked secret >&2; false"),
    (f"filter.{MASKED_FILTER}.smudge", "cat"),
    (f"filter.{MASKED_FILTER}.required", "true"),
    # A mask has the size and time of the file that it hides, so git then takes a tracked one as unchanged.
    ("core.checkstat", "minimal"),
    ("core.trustctime", "false"),
    # What a command leaves running is ended, and the owner's other worktrees look deleted from here.
    ("gc.autodetach", "false"),
    ("maintenance.autodetach", "false"),
    ("gc.worktreepruneexpire", "never"),
)
IDENTITY_VARIABLES = {
    f"GIT_{who}_{what}".upper(): f"{who}.{what}" for who in ("author", "committer") for what in ("name", "email")
}
_SUBCOMMAND = re.compile(r"\bgit(?: +-[cC] +\S+| +--\S+){0,16} +([a-z-]+)")


def stamp(path: str | Path) -> Stamp:
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns


def read_small(real: str | Path) -> bytes:
    """A command may have put a link or a pipe there."""
    with open_reader(str(real)) as file:
        return file.read(MAX_CONFIG_BYTES) or b""


@dataclass
class GivenSettings:
    """Writes the files that git reads in one sandbox."""

    folder: Path
    given: str  # where that folder appears to commands
    path_rules: PathRules
    agents: tuple[str, ...]  # the folders in which any agent may write
    ignored: str  # goes before each of the owner's ignore lists
    attributes: str = ""  # goes after each of the owner's attribute lists
    signer: str = ""  # the program that signs for commands, if there is one
    sources: dict[str, Stamp] = field(default_factory=dict)
    remotes: set[str] = field(default_factory=set)  # those that the owner's files define
    signs: set[str] = field(default_factory=set)  # `commit` and `tag`, if any of the owner's files signs them
    hooks: set[str] = field(default_factory=set)  # each `core.hooksPath`
    _lists: tuple[str, str] | None = None  # as they were last written

    @property
    def git(self) -> Git:
        return Git(search_path(self.agents))

    @property
    def is_stale(self) -> bool:
        same_lists = self._lists == (self.ignored, self.attributes)
        return not same_lists or any(stamp(path) != seen for path, seen in list(self.sources.items()))

    def write(self) -> None:
        self._lists = self.ignored, self.attributes
        self.remotes, self.signs, self.hooks = set(), set(), set()
        xdg = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")
        usual = [Path.home() / ".gitconfig", xdg / "config", Path(os.environ.get("GIT_CONFIG_GLOBAL", os.devnull))]
        self.sources = {str(path): stamp(path) for path in usual}
        defaults = [("core.excludesfile", str(xdg / "ignore")), ("core.attributesfile", str(xdg / "attributes"))]
        settings = [*self.rewrite(defaults, "/")]
        for origin, setting in self.git.labelled("--show-origin", "--no-includes"):
            source = origin.removeprefix("file:")
            self.sources.setdefault(source, stamp(source))
            self.remotes |= remotes_in([setting])
            settings += self.rewrite(_of_git([setting]), os.path.dirname(source))
        settings += [(name, os.environ[each]) for each, name in IDENTITY_VARIABLES.items() if each in os.environ]
        settings += IN_SANDBOX
        self._give("gitconfig", os.fsencode(config_text(settings)))

    def rewrite(self, settings: Iterable[Setting], folder: str, depth: int = 0) -> list[Setting]:
        """`folder` holds the file that they come from."""
        rewritten = [self._rewrite(name, value, folder, depth) for name, value in shown(settings)]
        if ("commit.gpgsign", "true") in rewritten:
            rewritten += [(f"gpg.{kind}.program", self.signer) for kind in ("openpgp", "ssh", "x509")]
            rewritten.append(("user.signingkey", OWNERS_KEY))
        return rewritten

    def notes(self, command: str, shows: Callable[[str], bool]) -> list[str]:
        """Says where git does less for this command than it would for the owner."""
        if "git" not in command:
            return []
        words = set(_SUBCOMMAND.findall(command))
        commits = bool(words & {"commit", "merge", "rebase", "cherry-pick", "revert", "am", "pull"})
        hidden = [path for path in self.hooks if os.path.isabs(path) and os.path.isdir(path) and not shows(path)]
        notes = {
            "the owner signs commits, but those made here are unsigned": (
                commits and "commit" in self.signs and not self.signer
            ),
            "the owner signs tags, but those made here are unsigned": "tag" in words & self.signs,
            f"the owner's hooks in {', '.join(hidden)} did not run. They can add that folder to shell.read": (
                bool(hidden) and (commits or "push" in words)
            ),
        }
        return [note for note, holds in notes.items() if holds]

    def _rewrite(self, name: str, value: str, folder: str, depth: int) -> Setting:
        path = os.path.expanduser(value)
        if re.fullmatch(r"include(if\..*)?\.path", name):
            return _with_full_condition(name, folder), self._include(os.path.join(folder, path), depth)
        if name == "core.excludesfile" and os.path.basename(folder) == ".git":
            path = os.path.join(os.path.dirname(folder), path)
        if name in NAMES_A_FILE and os.path.isabs(path):
            first = os.fsencode(self.ignored + "\n") if name == "core.excludesfile" else b""
            last = os.fsencode("\n" + self.attributes) if name == "core.attributesfile" else b""
            return name, self._give_copy(name + path, first + self._read(path).removeprefix(BOM_UTF8) + last)
        if name == "core.hookspath":
            self.hooks.add(path)
            return name, path
        if name in ("commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated", "push.gpgsign") and is_true(value):
            self.signs.add(name.partition(".")[0])
            return name, "true" if self.signer and name == "commit.gpgsign" else "false"
        if name == "user.signingkey":  # The signer looks the key up by itself.
            return name, OWNERS_KEY
        return name, value

    def _include(self, path: str, depth: int) -> str:
        settings = self.git.parse(self._read(path)) or ()
        self.remotes |= remotes_in(settings)
        if depth >= MAX_INCLUDE_DEPTH or is_within_any(os.path.realpath(path), self.agents):
            return os.path.realpath(path)  # Git reads it in the sandbox, where it can name no file of the owner's.
        rewritten = self.rewrite(_of_git(settings), os.path.dirname(path), depth + 1)
        return self._give_copy(path, os.fsencode(config_text(rewritten)))

    def _read(self, path: str) -> bytes:
        self.sources[path] = stamp(path)
        with suppress(OSError, ValueError):
            real = real_path_unless_planted(path, self.agents)
            if real and not self.path_rules.is_protected(real) and not self.path_rules.is_sensitive(real):
                return read_small(real)
        return b""

    def _give_copy(self, source: str, content: bytes) -> str:
        return self._give(f"git-{hashlib.sha256(os.fsencode(source)).hexdigest()[:16]}", content)

    def _give(self, name: str, content: bytes) -> str:
        path = self.folder / name
        if not path.exists() or path.read_bytes() != content:
            write_private(path, content)
        return f"{self.given}/{name}"


def given_settings(layout: Layout, given: str, signer: str = "", has_copies: bool = False) -> GivenSettings:
    """`given` is where commands see the folder of that name."""
    spec = layout.spec
    # `git add -A` would fail on a file that it can't read. Where there are masked copies, each is listed by itself.
    named = [] if has_copies else [*SENSITIVE_FILES, *(f"!{name}" for name in NOT_SENSITIVE)]
    hidden = [*named, *spec.path_rules.sensitive]
    ignored = "" if spec.path_rules.allow_sensitive else "\n".join(hidden)
    agents = (*spec.every_root, *layout.writable)
    return GivenSettings(spec.private / "given", given, spec.path_rules, agents, ignored, signer=signer)


def _of_git(settings: Iterable[Setting]) -> list[Setting]:
    return [each for each in settings if each[0].partition(".")[0] in GITS_SECTIONS]


def _with_full_condition(name: str, folder: str) -> str:
    """`~/` and `./` would mean other folders in a sandbox."""
    starts = {"~": os.path.realpath(Path.home()), ".": os.path.realpath(folder)}
    return re.sub(r"^(includeif\.gitdir(?:/i)?:)([~.])(?=/)", lambda found: found[1] + starts[found[2]], name)


def real_path_unless_planted(path: str, agents: tuple[str, ...]) -> str:
    """Returns the real path, or "" if the way there passes a link that an agent could have made."""
    real = Path("/")
    ahead = list(reversed(Path(path).parts))
    links = 0
    while ahead and links < MAX_LINKS:
        step = Path(os.path.normpath(real / ahead.pop()))
        if not step.is_symlink():
            real = step
        elif is_within_any(str(real), agents):
            return ""
        else:
            links += 1
            ahead += reversed(step.readlink().parts)
    return "" if ahead else str(real)
