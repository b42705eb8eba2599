"""The `servers:` list: MCP servers behind the bridge."""

import re

from services.lib.config.section import Seconds, Section


class Server(Section, frozen=True):
    name: str  # what agents and commands call it
    command: str | None = None  # the program of a stdio server
    args: tuple[str, ...] = ()  # the program's arguments
    env: dict[str, str] = {}  # its variables, beside HOME, LOGNAME, PATH, SHELL, TERM and USER
    cwd: str | None = None  # where it runs; by default an empty folder of its own
    url: str | None = None  # the address of a Streamable HTTP or SSE server
    headers: dict[str, str] = {}  # sent with each request to `url`
    enabled: bool = True  # false: keep the entry, and run nothing
    timeout_sec: Seconds = 120  # for its start, and for each call
    prefix: str | None = None  # before its tools' names; by default `mcp__<name>__`
    include: tuple[str, ...] = ()  # globs; only these tools
    exclude: tuple[str, ...] = ()  # globs; never these tools
    listed: bool = True  # false: its tools are found with `agent_list_tools` only
    stateless: bool = False  # speak revision 2026-07-28 even if it also shakes hands

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ValueError("a server's name has up to 64 letters, digits, `_` and `-`")
        if bool(self.command) == bool(self.url):
            raise ValueError(f"server {self.name} needs either `command` or `url`")
        if self.url and not self.url.lower().startswith(("http://", "https://", "${")):
            raise ValueError(f"the `url` of server {self.name} must start with http:// or https://")
        if (self.url and (self.args or self.env or self.cwd)) or (self.command and self.headers):
            raise ValueError(f"server {self.name}: `args`, `env` and `cwd` go with `command`, and `headers` with `url`")
        if not re.fullmatch(r"[A-Za-z0-9_-]{0,32}", self.prefix or ""):
            raise ValueError("a `prefix` has up to 32 letters, digits, `_` and `-`")


def check_servers(servers: tuple[Server, ...]) -> None:
    names = [server.name.lower() for server in servers]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"two servers are named {twice}. Rename one")
