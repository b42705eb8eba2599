"""Whether the roots are fit to start on."""

from pathlib import Path

from services.config.layers import ConfigError
from services.config.settings import Settings


def check_roots(settings: Settings) -> None:
    for root in settings.files.roots if settings.files.access != "none" else ():
        path = Path(root).expanduser().resolve()
        if not path.is_dir():
            raise ConfigError(f"The root {path} is not a folder. Make it, or name another with --root.")
        if root == "." and Path.home().resolve().is_relative_to(path):
            raise ConfigError(
                f"Starting here would open your whole home folder to agents. "
                f"Start in a project's folder, or say so with `--root {path}`."
            )
