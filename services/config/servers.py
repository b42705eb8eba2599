"""The `servers:` list: MCP servers behind the bridge."""

from services.config.section import Seconds, Section


class Server(Section, frozen=True):
    name: str
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    enabled: bool = True
    timeout_sec: Seconds = 120
    prefix: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    listed: bool = True
