"""The roots, as the commands that start or look at a bridge need them."""

from pathlib import Path

from services.lib.config.addresses import saved_addresses
from services.lib.config.last_run import last_settings
from services.lib.config.layers import ConfigError
from services.lib.config.settings import Settings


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


def last_roots() -> list[Path]:
    """Lists the roots of the bridge that runs on this home, or last did."""
    if not (saved := saved_addresses()):
        return []
    return [Path(saved["cwd"], Path(root).expanduser()).resolve() for root in last_settings().files.roots]
