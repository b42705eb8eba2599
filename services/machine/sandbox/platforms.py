"""The one place that chooses between Linux, macOS and Windows."""

import os
import shutil
import sys

from services.lib.tools import NotStarted
from services.machine.sandbox.launch import BARE_PYTHON, INSIDE, Place
from services.machine.sandbox.layout import Layout

if sys.platform == "win32":
    from services.machine.sandbox.windows import Windows

    SANDBOX = "none"
    PRINT_FOLDER = "pwd -W"

    async def open_sandbox(layout: Layout) -> tuple[Place, dict[str, str]]:
        raise NotStarted("Windows has none")

    async def open_bare() -> Place:
        return Windows()

    def find_bash(path: str) -> str | None:
        """Git's. The `bash` on PATH is usually the door to WSL."""
        git = shutil.which("git", path=path)
        return git and shutil.which("bash", path=os.path.join(os.path.dirname(os.path.dirname(git)), "bin"))

else:
    from services.machine.sandbox.runner_client import Resident

    if sys.platform == "darwin":
        from services.machine.sandbox.seatbelt import open_sandbox as _open_sandbox
    else:
        from services.machine.sandbox.linux.sandbox import open_sandbox as _open_sandbox

    SANDBOX = "Seatbelt" if sys.platform == "darwin" else "bubblewrap"
    PRINT_FOLDER = "pwd"

    async def open_sandbox(layout: Layout) -> tuple[Place, dict[str, str]]:
        """A new sandbox, and the environment of commands in it."""
        if layout.wish.profile and sys.platform != "darwin":
            raise NotStarted("shell.sandbox names a Seatbelt profile, which only macOS can use")
        return await _open_sandbox(layout)

    async def open_bare() -> Place:
        resident = Resident([*BARE_PYTHON, str(INSIDE / "runner.py")])
        await resident.ready()
        return resident

    def find_bash(path: str) -> str | None:
        return shutil.which("bash", path=path + os.pathsep + os.defpath)


def project_pythons(folder: str, roots: tuple[str, ...]) -> set[tuple[str, str]]:
    """The `python` of each virtual environment in these folders, and where it leads."""
    found = set()
    for place in {folder, *roots}:
        for name in (".venv", "venv", "env"):
            if os.access(link := f"{place}/{name}/bin/python", os.F_OK):
                found.add((link, os.path.realpath(link)))
    return found
