"""Asks git about a repository, outside the sandbox. No query may read a working file, since that runs filters."""

import os
import shutil
import subprocess
from pathlib import Path

GIT_SEC = 5

# The whole of PATH may hold a folder that an agent can write to.
_SYSTEM_PATH = None if os.name == "nt" else f"/opt/homebrew/bin:/usr/local/bin:{os.defpath}:/run/current-system/sw/bin"


def query_git(folder: Path | str, *arguments: str, given: bytes = b"") -> bytes | None:
    """Returns None on failure. The project's config can name a file monitor, a pager or a transport, but none runs."""
    git = shutil.which("git", path=_SYSTEM_PATH)
    if not git:
        return None
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    variables |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
    command = [git, "--no-pager", "-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null", *arguments]
    try:
        return subprocess.check_output(
            command, cwd=folder, env=variables, input=given, stderr=subprocess.DEVNULL, timeout=GIT_SEC
        )
    except OSError, subprocess.SubprocessError:
        return None
