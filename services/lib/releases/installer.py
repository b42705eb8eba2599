"""What the installer script does once it has found a Python. It runs from the wheel, on the standard library alone."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from services.lib.config.home import home_dir
from services.lib.releases.installed import InstalledReleases, command_path
from services.lib.runtime.progress import waiting


def install(version: str, tag: str, wheel: bytes, pins: str) -> int:
    os.environ["HAWSER_HOME"] = os.environ.get("HAWSER_HOME") or str(default_home())
    name = f"{version}+{tag}"
    command = command_path()
    try:
        releases = InstalledReleases(home_dir())
        if releases.current() == name and releases.python(name) and releases.has_command():
            print(f"Hawser {version} is installed already, and current.")
            return 0
        if command.exists() and not releases.has_command():
            raise OSError(f"{command} was installed another way. Remove it, or update it that way.")
        if not (shutil.which("uv") or find_spec("ensurepip")):
            raise OSError("This Python can't make an environment. Install uv, which needs no root, or python3-venv.")
        print(f"Installing Hawser {version}.", flush=True)
        with waiting("Fetching its dependencies"):
            releases.install(name, version, wheel, pins)
        if not (home_dir() / "run" / "agent-shell.pid").exists():  # A daemon may run on any of them.
            releases.keep_only(name, releases.current())
        releases.adopt(name)
        releases.link_command(name)
    except OSError as error:
        print(f"hawser: {error}", file=sys.stderr)
        return 1
    print(f"Installed {command}. Next, run the `hawser login` line from `hawser key create` on the bridge.")
    if str(command.parent) not in os.environ.get("PATH", "").split(os.pathsep):
        print('That folder is not on your PATH yet: export PATH="$HOME/.local/bin:$PATH"')
    return 0


def default_home() -> Path:
    """Returns where platformdirs, which is not installed yet, will put the home."""
    fallback = Path.home() / ("Library/Application Support" if sys.platform == "darwin" else ".local/share")
    return Path(os.environ.get("XDG_DATA_HOME", "").strip() or fallback) / "hawser"
