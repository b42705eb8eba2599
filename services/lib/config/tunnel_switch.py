"""`hawser tunnel start` and `stop`: a file that overrides `tunnel.enabled` until the bridge stops."""

import secrets
from pathlib import Path

from services.lib.config.home import home_dir, write_private


def tunnel_folder() -> Path:
    return home_dir() / "run" / "tunnel"


def switch_tunnel(on: bool) -> None:
    write_private(tunnel_folder() / "switch", f"{'on' if on else 'off'} {secrets.token_hex(8)}".encode())


class TunnelSwitch:
    """Ignores what was written before its first reading, so that an old bridge's switch makes no new one public."""

    def __init__(self) -> None:
        self._earlier: str | None = None

    def position(self) -> bool | None:
        """Returns None until it is switched."""
        try:
            text = (tunnel_folder() / "switch").read_text()
        except FileNotFoundError:
            text = ""
        if self._earlier is None:
            self._earlier = text
        return None if text in ("", self._earlier) else text.startswith("on")
