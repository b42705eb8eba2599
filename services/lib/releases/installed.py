"""The versions installed under a home, each in an environment of its own.

The installer runs this before any dependency is there, so it uses the standard library alone.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from services.lib.config.home import write_private

INSTALL_SEC = 1800
VERSION_FORM = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9}){0,3}")


def is_newer(version: str, than: str) -> bool:
    return _numbers(version) > _numbers(than)


def _numbers(version: str) -> list[int]:
    found = VERSION_FORM.match(version)
    return [*map(int, found[0].split(".") if found else ()), 0, 0, 0, 0][:4]


def wheel_name(version: str) -> str:
    return f"hawser_bridge-{version}-py3-none-any.whl"


def command_path() -> Path:
    return Path.home() / ".local" / "bin" / "hawser"


class InstalledReleases:
    """An entry is named by its version; the installer's have `+` and a digest after that."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "releases"

    def current(self) -> str:
        with suppress(FileNotFoundError):
            return (self._folder / "current").read_text()
        return ""

    def python(self, name: str) -> str:
        """Returns the path of that entry's Python, or an empty text unless it is installed whole."""
        python = self._program(name, "python")
        return str(python) if name and (self._folder / name / "complete").exists() and python.exists() else ""

    def is_rejected(self, name: str) -> bool:
        """A release stays rejected for a day only, since the network may have been at fault."""
        mark = self._folder / f"{name}.rejected"
        return mark.exists() and time.time() - mark.stat().st_mtime < 86_400

    def reject(self, name: str) -> None:
        shutil.rmtree(self._folder / name, ignore_errors=True)
        write_private(self._folder / f"{name}.rejected", b"")

    def adopt(self, name: str) -> None:
        """Makes it the one that runs."""
        write_private(self._folder / "current", name.encode())

    def has_command(self) -> bool:
        """Tells whether the user's `hawser` command is one of these."""
        return command_path().is_symlink() and command_path().readlink().is_relative_to(self._folder)

    def link_command(self, name: str) -> None:
        command = command_path()
        command.parent.mkdir(parents=True, exist_ok=True)
        draft = command.with_name(f".hawser.{os.getpid()}")
        draft.symlink_to(self._program(name, "hawser"))
        draft.replace(command)

    def keep_only(self, *names: str) -> None:
        for entry in self._folder.iterdir():
            if entry.is_dir() and entry.name not in names:
                shutil.rmtree(entry, ignore_errors=True)

    def install_pinned(self, version: str, wheel: bytes, requirements: str) -> None:
        """Installs nothing but the wheel and files with the listed hashes."""
        steps = [["--no-deps", "--require-hashes", "-r", "pins.txt"], ["--no-deps", "--no-index", wheel_name(version)]]
        self._install(version, version, wheel, requirements, steps)

    def install(self, name: str, version: str, wheel: bytes, constraints: str) -> None:
        """The bridge's versions of the dependencies may not exist for this Python or system. Then others will do."""
        try:
            self._install(name, version, wheel, constraints, [["-c", "pins.txt", wheel_name(version)]])
        except ChildProcessError:
            self._install(name, version, wheel, "", [[wheel_name(version)]])

    def _install(self, name: str, version: str, wheel: bytes, pins: str, steps: list[list[str]]) -> None:
        if self.python(name):
            return
        folder = self._folder / name
        python = str(self._program(name, "python"))
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            if uv := shutil.which("uv"):
                make = [uv, "venv", "--quiet", "--no-project", "--python", sys.executable, str(folder)]
                add = [uv, "pip", "install", "--quiet", "--python", python]
            else:
                make = [sys.executable, "-I", "-m", "venv", str(folder)]
                add = [python, "-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
            _run(make, folder)
            (folder / "pins.txt").write_text(pins, "utf-8")
            (folder / wheel_name(version)).write_bytes(wheel)
            for step in steps:
                _run([*add, "--only-binary", ":all:", *step], folder)
            (folder / "complete").touch()
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    def _program(self, name: str, program: str) -> Path:
        return self._folder / name / (f"Scripts/{program}.exe" if sys.platform == "win32" else f"bin/{program}")


def _run(command: list[str], folder: Path) -> None:
    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=INSTALL_SEC)
    except subprocess.TimeoutExpired:
        raise OSError(f"Installing took over {INSTALL_SEC // 60} minutes. Check the network.") from None
    if done.returncode:
        output = (done.stdout + done.stderr).decode(errors="replace").strip()[-1500:]
        raise ChildProcessError(f"Installing failed: {output}")
