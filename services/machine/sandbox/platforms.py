"""The one place that chooses between Linux, macOS and Windows."""

import os
import shutil
import sys

from services.lib.tools import NotStarted
from services.machine.sandbox.launch import Executor
from services.machine.sandbox.layout import Layout

__all__ = ["PRINT_FOLDER", "SANDBOX", "find_bash", "open_sandbox", "open_unconfined"]

SANDBOX = {"win32": "none", "darwin": "Seatbelt"}.get(sys.platform, "bubblewrap")
PRINT_FOLDER = "pwd -W" if sys.platform == "win32" else "pwd"

if sys.platform == "win32":
    from services.machine.sandbox.windows import open_unconfined

    async def open_sandbox(layout: Layout) -> Executor:
        raise NotStarted("Windows has none")

else:
    from services.machine.sandbox.runner_client import open_unconfined

    if sys.platform == "darwin":
        from services.machine.sandbox.seatbelt import open_sandbox
    else:
        from services.machine.sandbox.linux.sandbox import open_sandbox


def find_bash(path: str) -> str | None:
    if os.name != "nt":
        return shutil.which("bash", path=path + os.pathsep + os.defpath)
    # The `bash` on PATH usually starts WSL, so this takes Git's.
    git = shutil.which("git", path=path)
    return git and shutil.which("bash", path=os.path.join(os.path.dirname(os.path.dirname(git)), "bin"))
