"""The settings of the bridge that runs on this home, or last did, with the flags and variables that it was given."""

from pathlib import Path

from services.lib.config.addresses import saved_addresses
from services.lib.config.home import config_path, home_dir
from services.lib.config.layers import load, parse
from services.lib.config.root_changes import with_changed_roots
from services.lib.config.settings import Settings


def last_config_path() -> Path:
    if not (saved := saved_addresses()):
        return config_path()
    return Path(saved["cwd"], Path(saved["env"].get("HAWSER_CONFIG") or home_dir() / "config.yaml").expanduser())


def last_settings() -> Settings:
    return with_changed_roots(given_settings(), saved_addresses().get("cwd", ""))


def given_settings() -> Settings:
    """Leaves out what `hawser roots` has changed."""
    if not (saved := saved_addresses()):
        return load()
    path = last_config_path()
    return parse(path.read_bytes() if path.exists() else b"", path, saved["env"])
