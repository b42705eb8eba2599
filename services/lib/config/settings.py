"""Every setting, with its default. The comment beside each is its line in the reference."""

import re
from typing import Literal

from msgspec.structs import force_setattr

from services.lib.config.declared import DeclaredTool
from services.lib.config.section import Count, Port, Seconds, Section
from services.lib.config.servers import Server, check_servers


class Gateway(Section, frozen=True):
    host: str = "127.0.0.1"  # the address to listen on
    port: Port = 8080  # where agents connect
    allowed_hosts: tuple[str, ...] = ()  # names that clients may use, beside loopback and `public_url`
    allowed_origins: tuple[str, ...] = ()  # web origins that may call from a browser
    public_url: str | None = None  # the address that lasts, behind a named tunnel or a reverse proxy
    patience_sec: Seconds = 45  # how long a call may take before it becomes a job
    calls_per_sec: Count = 20_000  # the most that one key may make
    concurrent_calls: Count = 128  # the most that one key may have open
    wait_for: tuple[str, ...] = ("machine:local", "mcp_proxy", "task_board")  # what `/healthz` waits for

    def __post_init__(self) -> None:
        url = (self.public_url or "").rstrip("/")
        if url and (not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", url) or url.endswith("/mcp")):
            raise ValueError("public_url is the address with its scheme and without /mcp, as in https://bridge.example")
        for origin in self.allowed_origins:
            if not re.fullmatch(r"[\w+.-]+://[^\s/*]+/?", origin):
                raise ValueError(f"The origin {origin!r} must be a scheme and a host, as in https://app.example")


class ShellHub(Section, frozen=True):
    host: str | None = None  # the address to listen on; by default the gateway's
    port: Port = 8081  # where joined machines connect
    public_url: str | None = None  # where joined machines reach the hub; by default found from the gateway's

    def __post_init__(self) -> None:
        if self.public_url and not re.fullmatch(r"(http|ws)s?://[^\s/?#@]+(/[^\s?#]*)?", self.public_url):
            raise ValueError("public_url is the address with its scheme, as in wss://hub.example")


class Console(Section, frozen=True):
    enabled: bool = True  # serve the owner's web page
    port: Port = 7821  # the page's port, on loopback only


class Tunnel(Section, frozen=True):
    enabled: bool = False  # open a Cloudflare tunnel, as `up --public` does
    token: str | None = None  # runs a named tunnel instead of a quick one
    program: str = "cloudflared"  # Cloudflare's tunnel program: a name on `PATH`, or a path


class Approvals(Section, frozen=True):
    ask_for: tuple[Literal["write", "delete", "command", "server"], ...] = ()  # also ask for every such call
    timeout_sec: Seconds = 600  # a request that nobody answers is denied
    notify_command: tuple[str, ...] = ()  # a program and its arguments; gets each request as JSON on stdin
    notify_url: str | None = None  # gets each request as JSON in a POST


class Board(Section, frozen=True):
    enabled: bool = True  # serve the task board and chat
    lease_sec: Seconds = 900  # a claim lapses after this long without a call from its holder
    keep_finished_days: Count = 30  # then finished tasks and messages are removed


class Audit(Section, frozen=True):
    keep_days: Count | None = None  # older files are removed; by default none is
    stream_tail: Count = 10_000  # entries that stay in the stream after they are on disk


class Files(Section, frozen=True):
    roots: tuple[str, ...] = (".",)  # the folders that agents may work in; `.` is where `up` runs
    access: Literal["read-write", "read-only", "none"] = "read-write"  # what agents may do in the roots
    read_allow: tuple[str, ...] = ()  # globs that may be read outside the roots
    write_allow: tuple[str, ...] = ()  # globs that may be written outside the roots
    sensitive: tuple[str, ...] = ()  # files to refuse whole; `!name` shows a secret as it is
    allow_sensitive: bool = False  # let agents use `.env` files, private keys and the like
    undo_max_mb: Count = 1024  # the size of the undo store
    undo_keep_days: Count = 30  # then a change can no longer be undone
    transfer_max_mb: Count = 2048  # the largest file that is sent between machines


class Shell(Section, frozen=True):
    enabled: bool = True  # offer commands to agents
    mode: Literal["auto", "ask", "allowlist", "blocklist"] = "auto"  # when a command runs, asks or is refused
    allow: tuple[str, ...] = ()  # commands that run unasked: leading words, or /regex/
    deny: tuple[str, ...] = ()  # commands that are always refused, in the same form
    sandbox: str = "auto"  # `auto`, `none`, or the path of a Seatbelt profile
    network: bool = False  # confined commands may use the network unasked
    unconfined: tuple[str, ...] = ()  # rules for commands that run outside the sandbox
    allow_unconfined: bool = False  # on a joined machine: an approval may lift the sandbox
    ssh_hosts: tuple[str, ...] = ()  # hosts that plain `ssh HOST COMMAND` may reach, with your keys
    env: tuple[str, ...] = ()  # more variables for confined commands
    read: tuple[str, ...] = ()  # more read-only paths for confined commands
    repositories: tuple[str, ...] = ()  # repositories above the roots, such as a monorepo, that git may use unasked
    output_max_mb: Count = 64  # what is kept of one command's output
    output_keep_hours: Count = 24  # then a command's output is removed
    private_max_mb: Count = 20_480  # what one key's sandbox home, /tmp and cache may hold together

    def __post_init__(self) -> None:
        if self.sandbox.isalnum():  # A slip here must not pass for a profile's path, and so switch the sandbox off.
            if self.sandbox.lower() not in ("auto", "none"):
                raise ValueError(f"sandbox must be auto, none or a profile's path, not {self.sandbox!r}")
            force_setattr(self, "sandbox", self.sandbox.lower())


class Skills(Section, frozen=True):
    enabled: bool = True  # offer skills to agents
    dirs: tuple[str, ...] = ("~/.claude/skills", "~/.codex/skills", "~/.agents/skills")  # where skills are found


class Search(Section, frozen=True):
    enabled: bool = True  # offer `web_search` and `fetch_page`
    engine: Literal["bing", "duckduckgo", "tavily", "brave", "endpoint"] = "bing"  # who answers `web_search`
    api_key: str | None = None  # the engine's key, if it takes one
    endpoint: str | None = None  # an address with `{q}` and `{count}`
    allow_addresses: tuple[str, ...] = ()  # private hosts or networks that `fetch_page` may reach


class Settings(Section, frozen=True):
    redis_url: str | None = None  # by default Hawser runs a Redis under its home
    redis_prefix: str = "hawser"  # lets several bridges share a Redis
    redis_max_mb: Count = 1024  # the memory of the Redis that Hawser runs; past it, calls are refused
    gateway: Gateway = Gateway()
    shell_hub: ShellHub = ShellHub()
    console: Console = Console()
    tunnel: Tunnel = Tunnel()
    approvals: Approvals = Approvals()
    board: Board = Board()
    audit: Audit = Audit()
    files: Files = Files()
    shell: Shell = Shell()
    tools: tuple[DeclaredTool, ...] = ()  # declared commands
    servers: tuple[Server, ...] = ()  # MCP servers
    skills: Skills = Skills()
    search: Search = Search()

    def __post_init__(self) -> None:
        check_servers(self.servers)
