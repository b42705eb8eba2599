"""What a sandbox shows, worked out from the key's path rules. Bubblewrap and Seatbelt both go by it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from services.machine.fs import git_layout
from services.machine.fs.path_rules import PathRules
from services.machine.fs.paths import is_within
from services.machine.sandbox.environment import CERTIFICATES, IN_CACHE, clean_environment
from services.machine.sandbox.launch import BARE_PYTHON
from services.machine.sandbox.package_managers import (
    PnpmStore,
    maven_variables,
    pnpm_store,
    show_installed,
    write_maven_settings,
)
from services.machine.sandbox.project_needs import Needs
from services.machine.sandbox.ref_writes import RefWrites
from services.machine.sandbox.toolchains import Toolchains, is_within_any


@dataclass(frozen=True)
class SandboxSpec:
    """All that a sandbox depends on. When it changes, the sandbox is replaced."""

    path_rules: PathRules
    network: bool
    private: Path  # holds the key's own `home`, `tmp` and `cache`, and what it is `given` to read
    every_root: tuple[str, ...] = ()  # all the machine's roots, where some agent may have written
    read: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    needs: Needs = field(default_factory=Needs)
    profile: str = ""
    approved: set[str] = field(default_factory=set, compare=False)  # guarded paths that a file tool writes
    repositories: tuple[str, ...] = ()  # the tops of those above the roots that the owner has agreed to
    ref_writes: RefWrites = field(default_factory=RefWrites, compare=False)
    missing_roots: tuple[str, ...] = field(init=False)  # A sandbox that started without one can't show it later.

    def __post_init__(self) -> None:
        missing = tuple(root for root in self.path_rules.roots if not os.path.isdir(root))
        object.__setattr__(self, "missing_roots", missing)


@dataclass(frozen=True)
class Layout:
    spec: SandboxSpec
    writable: list[str]
    readable: list[str]  # These are the key's, so they are searched for guarded names.
    programs: list[str]
    links: dict[str, str]
    environment: dict[str, str]
    store: PnpmStore | None = None

    def shows(self, path: str) -> bool:
        return is_within_any(path, (*self.writable, *self.readable, *self.programs))

    def lets_write(self, path: str) -> bool:
        return is_within_any(path, self.writable)

    def variables(self, home: str, tmp: str, cache: str, given: str) -> dict[str, str]:
        """Returns the environment, given where the private folders appear."""
        caches = {name: os.path.join(cache, folder).rstrip("/") for name, folder in IN_CACHE.items()}
        caches |= maven_variables(cache) if self.spec.needs.java else {}
        return caches | {"HOME": home, "TMPDIR": tmp, "GIT_CONFIG_SYSTEM": f"{given}/gitconfig"} | self.environment


def outermost(paths: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(paths, key=lambda each: each.split(os.sep)):
        if not (kept and is_within(path, kept[-1])):
            kept.append(path)
    return kept


def plan_layout(spec: SandboxSpec) -> Layout:
    path_rules = spec.path_rules

    def granted(paths: Iterable[str], write: bool) -> list[str]:
        there = (path for path in paths if os.path.exists(path) and os.path.realpath(path) == path)
        there = (path for path in there if not path_rules.is_sensitive(path, os.path.isdir(path)))
        return outermost(path for path in there if not path_rules.refusal(path, write, os.path.isdir(path)))

    written = [*path_rules.roots, *(each.base for each in path_rules.write_allow if not each.pattern)]
    read = [*written, *(each.base for each in path_rules.read_allow if not each.pattern)]
    repositories, tops = _repositories(spec)
    writable = outermost([*granted(written, True), *(repositories if path_rules.may_write else ())])
    shown = [*granted(read, False), *(repositories + tops if path_rules.may_read else ())]
    agents = [*spec.every_root, *written, *repositories]

    def off_limits(path: str) -> bool:
        return is_within_any(path, agents) or path_rules.is_protected(path)

    tools = Toolchains(off_limits)
    environment = show_installed(tools, spec.needs.java, spec.network) | clean_environment(spec.env, spec.network)
    _show_programs(tools, environment, spec.needs)
    store = pnpm_store(spec.needs.pnpm_stores, environment["PATH"], off_limits)
    named = [tools.add_path(os.path.abspath(os.path.expanduser(path))) for path in spec.read]
    readable = outermost([*shown, *(path for path in named if path in tools.paths)])
    readable = [path for path in readable if not is_within_any(path, writable)]
    programs = [path for path in outermost(tools.paths) if not is_within_any(path, writable + readable)]
    # Git prunes a worktree whose `.git` is not there.
    pointers = [*git_layout.worktree_pointers(each) for each in repositories if path_rules.may_write]
    links = tools.links | dict.fromkeys(pointers, os.devnull)
    return Layout(spec, writable, readable, programs, links, environment, store)


def _repositories(spec: SandboxSpec) -> tuple[list[str], list[str]]:
    """Returns the git folders of the roots, and their work trees, in which nothing may look deleted."""
    rules = spec.path_rules
    waiting = git_layout.awaiting_consent(rules.roots, spec.repositories)
    used = [] if rules.key_roots else [each for each in git_layout.repositories_of(rules.roots) if each not in waiting]
    used = [each for each in used if not rules.is_protected(each.git_dir) and not rules.is_protected(each.top)]
    used = [each for each in used if rules.is_git_control(os.path.join(each.git_dir, "config"))]
    return [each.git_dir for each in used], [each.top for each in used]


def _show_programs(tools: Toolchains, environment: dict[str, str], needs: Needs) -> None:
    for folder in filter(os.path.isabs, environment["PATH"].split(os.pathsep)):
        tools.add_programs(folder)
    for name, value in environment.items():
        if name.upper() in (*CERTIFICATES, "JAVA_HOME", "GOROOT", "RUSTUP_HOME") and os.path.isabs(value):
            tools.add_path(value)
    tools.add_nvm(environment.get("NVM_DIR") or str(Path.home() / ".nvm"))
    for link, _ in needs.pythons:
        tools.add_python(link)
    for path in (BARE_PYTHON[0], os.path.dirname(os.__file__), str(Path(os.__file__).parents[1])):
        tools.add_path(path, trusted=True)


def make_private_folders(spec: SandboxSpec) -> None:
    for name in ("home", "tmp", "cache", "store", "given"):
        (spec.private / name).mkdir(mode=0o700, parents=True, exist_ok=True)
    if spec.needs.java:
        write_maven_settings(spec.private / "cache")


def write_given(path: Path, text: str) -> None:
    """Writes in place, since another sandbox of the key may have it mounted."""
    data = os.fsencode(text)
    if not path.exists() or path.read_bytes() != data:
        path.write_bytes(data)
