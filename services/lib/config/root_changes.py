"""`hawser roots add` and `remove`: a file that overrides `files.roots` until the bridge stops."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from services.lib.config.home import home_dir, write_private
from services.lib.config.settings import Settings


class RootChange(msgspec.Struct):
    """It holds only for a bridge that was given these roots in this folder, so an edit of the setting ends it."""

    cwd: str
    given: tuple[str, ...]
    roots: tuple[str, ...]


def change_path() -> Path:
    return home_dir() / "run" / "roots.json"


def save_change(change: RootChange) -> None:
    write_private(change_path(), msgspec.json.encode(change))


def forget_change() -> None:
    change_path().unlink(missing_ok=True)


def with_changed_roots(settings: Settings, cwd: str = "") -> Settings:
    with suppress(OSError, msgspec.DecodeError):
        change = msgspec.json.decode(change_path().read_bytes(), type=RootChange)
        if (change.cwd, change.given) == (cwd or os.getcwd(), settings.files.roots):
            return replace(settings, files=replace(settings.files, roots=change.roots))
    return settings
