"""Every setting, with its default. The comment beside each is its line in the reference."""

from typing import Literal

from services.config.declared import DeclaredTool
from services.config.section import Count, Port, Seconds, Section
from services.config.servers import Server, check_servers


class Gateway(Section, frozen=True):
    host: str = "127.0.0.1"  # the address to listen on
    port: Port = 8080
    allowed_hosts: tuple[str, ...] = ()  # names that clients may use, beside loopback and `public_url`
    allowed_origins: tuple[str, ...] = ()  # web origins that may call from a browser
    public_url: str | None = None  # the address that lasts, behind a named tunnel or a reverse proxy
    patience_sec: Seconds = 45  # how long a call may take before it becomes a job
    calls_per_sec: Count = 5000  # for each key
    concurrent_calls: Count = 128  # for each key
    wait_for: tuple[str, ...] = ("machine:local", "mcp_proxy", "task_board")  # before `/healthz` says 200


class ShellHub(Section, frozen=True):
    host: str | None = None  # the address to listen on; by default the gateway's
    port: Port = 8081
    public_url: str | None = None  # where joined machines reach the hub


class Console(Section, frozen=True):
    enabled: bool = True
    port: Port = 7821


class Tunnel(Section, frozen=True):
    enabled: bool = False  # what `up --public` sets
    token: str | None = None  # runs a named tunnel instead of a quick one
    program: str = "cloudflared"


class Approvals(Section, frozen=True):
    ask_for: tuple[Literal["write", "delete", "command", "server"], ...] = ()  # also ask for every such call
    timeout_sec: Seconds = 600  # a request that nobody answers is denied
    notify_command: tuple[str, ...] = ()  # a program and its arguments; gets each request as JSON on stdin
    notify_url: str | None = None  # gets each request as JSON in a POST


class Board(Section, frozen=True):
    enabled: bool = True
    lease_sec: Seconds = 900  # a claim lapses after this long without a call from its holder
    keep_finished_days: Count = 30


class Audit(Section, frozen=True):
    keep_days: Count | None = None  # older files are removed; by default none is
    stream_tail: Count = 10_000  # entries that stay in the stream after they are on disk


class Files(Section, frozen=True):
    roots: tuple[str, ...] = (".",)
    access: Literal["read-write", "read-only", "none"] = "read-write"
    read_allow: tuple[str, ...] = ()  # globs that may be read outside the roots
    write_allow: tuple[str, ...] = ()  # globs that may be written outside the roots
    sensitive: tuple[str, ...] = ()  # more names to treat like `.env`
    allow_sensitive: bool = False
    undo_max_mb: Count = 1024  # the size of the undo store
    undo_keep_days: Count = 30
    transfer_max_mb: Count = 2048  # the largest file that is sent between machines


class Shell(Section, frozen=True):
    enabled: bool = True
    mode: Literal["auto", "ask", "allowlist", "blocklist"] = "auto"
    allow: tuple[str, ...] = ()  # leading words, or /regex/
    deny: tuple[str, ...] = ()
    sandbox: str = "auto"  # `auto`, `none`, or the path of a Seatbelt profile
    network: bool = False  # confined commands may use the network unasked
    unconfined: tuple[str, ...] = ()  # rules for commands that run outside the sandbox
    allow_unconfined: bool = False  # on a joined machine: an approval may lift the sandbox
    ssh_hosts: tuple[str, ...] = ()
    env: tuple[str, ...] = ()  # more variables for confined commands
    read: tuple[str, ...] = ()  # more read-only paths for confined commands
    output_max_mb: Count = 64  # what is kept of one command's output
    output_keep_hours: Count = 24


class Skills(Section, frozen=True):
    enabled: bool = True
    dirs: tuple[str, ...] = ("~/.claude/skills", "~/.codex/skills", "~/.agents/skills")


class Search(Section, frozen=True):
    enabled: bool = True  # both web tools
    engine: Literal["bing", "duckduckgo", "tavily", "brave", "endpoint"] = "bing"
    api_key: str | None = None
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
