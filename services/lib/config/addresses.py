"""Where the processes of one home find each other."""

import hashlib
import json
import os
import stat
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from services.lib.config.home import home_dir, home_secret, write_private

if TYPE_CHECKING:  # `hawser call` imports this module, and reads no settings.
    from services.lib.config.settings import Settings

MAX_SOCKET_PATH = 100


def redis_socket() -> Path:
    """The socket is under the home if that path is short enough, and otherwise in a private temporary folder."""
    path = home_dir() / "redis.sock"
    if len(os.fsencode(path)) <= MAX_SOCKET_PATH or sys.platform == "win32":
        return path
    return short_folder(path) / "redis.sock"


def short_folder(path: Path) -> Path:
    """Returns this user's own temporary folder for what can't have so long a path."""
    assert sys.platform != "win32"
    base = "/tmp" if os.path.isdir("/tmp") else tempfile.gettempdir()
    folder = Path(base, f"hawser-{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or found.st_mode != stat.S_IFDIR | 0o700:
        raise PermissionError(f"{folder} is not this user's alone. Remove it, or use a shorter HAWSER_HOME.")
    return folder


def own_redis_url() -> str:
    return f"unix://:{home_secret('redis')}@{quote(str(redis_socket()))}"


def dialable(host: str) -> str:
    """Returns the host part of an address that reaches a listener on `host` from this machine."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"[{host}]" if ":" in host else host


def listening_ports(settings: Settings) -> list[tuple[str, int, str]]:
    """Lists each host and port that a bridge listens on, with the flag that changes it."""
    ports = [
        (settings.gateway.host, settings.gateway.port, "--port"),
        (settings.shell_hub.host or settings.gateway.host, settings.shell_hub.port, "--hub-port"),
    ]
    if settings.console.enabled:
        ports.append(("127.0.0.1", settings.console.port, "--console-port"))
    return ports


def save_addresses(gateway: str, redis_url: str | None, prefix: str) -> None:
    """The file is for commands, which know nothing of where and with which flags the bridge was started."""
    variables = {name: value for name, value in os.environ.items() if name.startswith("HAWSER_") or name == "PATH"}
    found = {"gateway": gateway, "redis_url": redis_url, "redis_prefix": prefix, "cwd": os.getcwd(), "env": variables}
    if found != saved_addresses():
        write_private(home_dir() / "run" / "addresses.json", json.dumps(found).encode())


def saved_addresses() -> dict[str, Any]:
    """The result is empty if no gateway ever ran on this home."""
    try:
        return dict(json.loads((home_dir() / "run" / "addresses.json").read_bytes()))
    except FileNotFoundError:
        return {}
