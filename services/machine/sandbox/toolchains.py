"""What must be visible for the programs on PATH to work, without showing the home that they are installed in."""

import glob
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from services.machine.fs.paths import is_within

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/gnu/store", "/snap")
PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
BESIDE_PROGRAMS = (
    *("bin", "lib", "lib64", "libexec", "include", "share", "ssl", "Cellar", "opt", "Frameworks"),
    *("versions", "version", "plugins", "installs", "pyenv.d", "rbenv.d", "tools", "boot", "conf/logging"),
    *("etc/ca-certificates", "etc/openssl@*/openssl.cnf", "etc/openssl@*/cert.pem", "etc/openssl@*/certs"),
)
"""An installation's programs need these parts of it. Its settings and credentials lie beside them."""
WHOLE_IF_IT_HAS = ("pyvenv.cfg", "go.env", "release", "conda-meta/history")
ALSO_IN_HOME = {"rustup": (".rustup",), "asdf": (".tool-versions",), "mise": (".local/share/mise",)}
IN_NVM = ("nvm.sh", "nvm-exec", "alias", "versions")
"""`nvm use` needs these, and may choose any version."""
MAX_LINKS = 40


class Toolchains:
    """Collects read-only paths and the links that lead to them. `off_limits` is where an agent may have written."""

    def __init__(self, off_limits: Callable[[str], bool]) -> None:
        self._off_limits = off_limits
        self._user = os.path.realpath(Path.home())
        self._seen: set[str] = set()
        self.paths: set[str] = set()
        self.links: dict[str, str] = {}

    def add_path(self, path: str, trusted: bool = False) -> str:
        """Shows one file or folder, and returns its real path; or "" if it is not shown."""
        links, real = _follow(path)
        if not real or is_within(self._user, real):
            return ""
        if not trusted and any(map(self._off_limits, [*links, real])):
            return ""
        self.links |= {link: target for link, target in links.items() if not self._off_limits(link)}
        if not is_within_any(real, SYSTEM):
            self.paths.add(real)
        return real

    def add_programs(self, folder: str) -> None:
        real = self.add_path(folder)
        if not real or real in self._seen or (is_within_any(real, SYSTEM) and not is_within(real, "/usr/local")):
            return
        self._seen.add(real)
        self._add_installation(real)
        with suppress(OSError):
            for entry in list(os.scandir(real)):
                for name in ALSO_IN_HOME.get(entry.name, ()):
                    self.add_path(os.path.join(self._user, name))
                if entry.is_symlink() and entry.is_file():
                    self._add_program(entry.path)

    def add_python(self, link: str) -> None:
        """An agent can point a project's `python` anywhere, so only a true installation of Python is shown."""
        _, real = _follow(link)
        prefix = os.path.dirname(os.path.dirname(real))
        named = re.fullmatch(r"(python|pypy)[\d.]*t?", os.path.basename(real))
        if named and not self._off_limits(real) and glob.glob(f"{glob.escape(prefix)}/lib*/py*/os.py"):
            self.add_path(link, trusted=True)
            for name in ("bin", "lib", "lib64", "include", "ssl", "share/terminfo"):
                self.add_path(os.path.join(prefix, name))

    def add_nvm(self, folder: str) -> None:
        if os.path.isfile(os.path.join(folder, "nvm.sh")):
            for name in IN_NVM:
                self.add_path(os.path.join(folder, name))

    def _add_installation(self, programs: str) -> None:
        prefix, name = os.path.split(programs)
        if name not in PROGRAM_FOLDERS or is_within_any(prefix, SYSTEM) or is_within(self._user, prefix):
            return
        if prefix == os.path.join(self._user, ".local"):  # Its `share` is the data of every application.
            self.add_path(os.path.join(prefix, "lib"))
            return
        if any(os.path.isfile(os.path.join(prefix, mark)) for mark in WHOLE_IF_IT_HAS):
            self.add_path(prefix)
        for part in (*glob.glob(each, root_dir=prefix) for each in BESIDE_PROGRAMS):
            self.add_path(os.path.join(prefix, part))
        self.add_programs(os.path.join(prefix, "bin"))
        # A version manager may hold a link to a version that was installed another way.
        for version in filter(os.path.islink, glob.glob(f"{glob.escape(prefix)}/versions/*")):
            self.add_programs(os.path.join(version, "bin"))

    def _add_program(self, link: str) -> None:
        real = self.add_path(link)
        if not real or is_within_any(real, SYSTEM):
            return
        folder = os.path.dirname(real)
        if "/node_modules/" in real:
            self.add_path(real.partition("/node_modules/")[0] + "/node_modules")
        elif os.path.basename(folder) in PROGRAM_FOLDERS:
            self.add_programs(folder)
        elif folder not in self._seen and any(name.endswith((".so", ".dylib", ".dll")) for name in os.listdir(folder)):
            self._seen.add(folder)
            self.add_path(folder)


def way_to_python(program: str, environment: str) -> tuple[str, str] | None:
    """Returns the name by which an environment calls a Python outside itself, and its real path.

    Environments that share a Python get the same answer. One of the system's is always shown, and gets none.
    """
    links, real = _follow(program)
    if not real or is_within(real, environment):
        return None
    name = program
    while name in links and is_within(name, environment):
        name = os.path.normpath(os.path.join(os.path.dirname(name), links[name]))
    return None if is_within_any(name, SYSTEM) and is_within_any(real, SYSTEM) else (name, real)


def is_within_any(path: str, folders: Iterable[str]) -> bool:
    return any(is_within(path, each) for each in folders)


def _follow(path: str) -> tuple[dict[str, str], str]:
    """Returns each link on the way with its target, and the real path, which is "" if nothing is there."""
    links: dict[str, str] = {}
    real = "/"
    ahead = path.split("/")
    followed = 0
    while ahead and followed < MAX_LINKS:
        step = os.path.normpath(os.path.join(real, ahead.pop(0)))
        try:
            links[step] = os.readlink(step)
        except OSError:
            real = step
            continue
        real = "/" if links[step].startswith("/") else real
        ahead[:0] = links[step].split("/")
        followed += 1
    return links, real if not ahead and os.path.exists(real) else ""
