"""What to paste where, for each client."""

import json
import shlex
import sys
from collections.abc import Callable
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec

from bus_schema.base import AGENT_GRANTS
from bus_schema.keys import CreateKey
from bus_schema.oauth import ClientInvited, InviteClient
from services.lib.client_guides.key_description import describe_key, prompt_for
from services.lib.config.home import home_dir

NAME = "hawser"
CONTAINER_HOST = "host.docker.internal"
STDIO_ARGS = ("-P", "-m", "services.cli", "stdio")


class Step(msgspec.Struct):
    text: str
    paste: str = ""
    kind: Literal["", "command", "json", "toml", "url", "code", "prompt"] = ""  # what `paste` is


class Guide(msgspec.Struct):
    client: str
    id: str
    key: str
    url: str
    allows: str
    steps: list[Step]
    notes: list[str]
    pairing_code: str


class _Connection:
    """The ways in which a client can connect with one key."""

    def __init__(self, base: str, invited: ClientInvited, remote: bool) -> None:
        self.invited = invited
        self.remote = remote
        self.url = f"{base}/mcp"
        self.url_with_key = f"{base}/k/{invited.secret}/mcp"
        self.bearer = f"Bearer {invited.secret}"
        self.http = {"url": self.url, "headers": {"Authorization": self.bearer}}
        # Paths are given in full, since a desktop program has neither the shell's PATH nor its variables.
        self.env = {"HAWSER_HOME": str(home_dir()), "HAWSER_KEY": invited.secret}
        self.stdio = {"command": sys.executable, "args": STDIO_ARGS, "env": self.env}


def _command(text: str, *words: str) -> Step:
    return Step(text, shlex.join(words), "command")


def _json(text: str, server: dict[str, Any], section: str = "mcpServers") -> Step:
    return Step(text, json.dumps({section: {NAME: server}}, indent=2), "json")


def _claude_code(connection: _Connection) -> list[Step]:
    add = ("claude", "mcp", "add", "--transport", "http", "--scope", "user", NAME, connection.url)
    return [
        _command("Run:", *add, "--header", f"Authorization: {connection.bearer}"),
        Step(f"Start Claude Code; /mcp lists {NAME}. (To replace an earlier entry: `claude mcp remove {NAME}`.)"),
    ]


def _codex(connection: _Connection) -> list[Step]:
    # `codex mcp add --url` takes no header, and begins an OAuth login even where the address holds a key.
    toml = f'[mcp_servers.{NAME}]\nurl = "{connection.url}"\nhttp_headers = {{ Authorization = "{connection.bearer}" }}'
    start = Step(f"Start Codex; /mcp lists {NAME}.")
    if connection.remote:
        return [Step("Add this to ~/.codex/config.toml:", toml, "toml"), start]
    variables = [f"--env={name}={value}" for name, value in connection.env.items()]
    return [
        _command("Run:", "codex", "mcp", "add", NAME, *variables, "--", sys.executable, *STDIO_ARGS),
        Step("Or, for HTTP in place of stdio, add this to ~/.codex/config.toml:", toml, "toml"),
        start,
    ]


def _cursor(connection: _Connection) -> list[Step]:
    return [
        _json("Add this to ~/.cursor/mcp.json:", connection.http),
        Step(f"Restart Cursor; its MCP settings list {NAME}."),
    ]


def _vscode(connection: _Connection) -> list[Step]:
    opening = 'Run "MCP: Open User Configuration" from the command palette, and add this:'
    return [_json(opening, {"type": "http"} | connection.http, "servers"), Step(f'"MCP: List Servers" starts {NAME}.')]


def _claude_desktop(connection: _Connection) -> list[Step]:
    return [
        _json("Open Settings > Developer > Edit Config, and add this to claude_desktop_config.json:", connection.stdio),
        Step("Quit Claude Desktop and start it again. It starts the bridge whenever none runs."),
    ]


def _on_the_web(connection: _Connection) -> list[Step]:
    invited = connection.invited
    fallback = "Only if OAuth fails: choose no authentication and use this address. It is a secret."
    return [
        Step("Enter this code on the page that opens. It works once, for 10 minutes:", invited.pairing_code, "code"),
        Step("Switch Hawser on in a chat, and begin with this prompt:", prompt_for(invited.key), "prompt"),
        Step(fallback, connection.url_with_key, "url"),
    ]


def _chatgpt(connection: _Connection) -> list[Step]:
    return [
        Step("In ChatGPT, open Settings > Apps > Advanced settings, and switch Developer mode on."),
        Step("Choose Create app. Name it Hawser, pick OAuth, and give this MCP server URL:", connection.url, "url"),
        *_on_the_web(connection),
    ]


def _claude_web(connection: _Connection) -> list[Step]:
    return [
        Step("In Claude, open Customize > Connectors, and choose Add custom connector."),
        Step("Name it Hawser, give this URL, and choose Add, then Connect:", connection.url, "url"),
        *_on_the_web(connection),
    ]


def _devcontainer(connection: _Connection) -> list[Step]:
    up = ("hawser", "up", "--allowed-hosts", CONTAINER_HOST)
    return [
        _json("Save this as .mcp.json in the project, and keep it out of git:", {"type": "http"} | connection.http),
        _command("With Docker Desktop, run `hawser down`, and start the bridge so:", *up),
        _command("With Docker on Linux, a container can't reach loopback, so instead:", *up, "--host", "0.0.0.0"),
        Step(
            "On Linux, also add this to devcontainer.json (or give the flag to `docker run`):",
            json.dumps({"runArgs": [f"--add-host={CONTAINER_HOST}:host-gateway"]}),
            "json",
        ),
    ]


def _generic(connection: _Connection) -> list[Step]:
    code = connection.invited.pairing_code
    return [
        _json("For Streamable HTTP with a header:", {"type": "http"} | connection.http),
        Step(
            "Or, for a client that can't send a header, this address, which is a secret:",
            connection.url_with_key,
            "url",
        ),
        _json("Or, for stdio on this machine:", connection.stdio),
        Step(f"Or, for OAuth, give it {connection.url} and enter this code within 10 minutes:", code, "code"),
    ]


class Client(msgspec.Struct):
    title: str
    steps: Callable[[_Connection], list[Step]]
    grants: tuple[str, ...] = tuple(grant for grant in AGENT_GRANTS if grant != "web")
    on_the_web: bool = False
    pairs: bool = False


CLIENTS = {
    "claude-code": Client("Claude Code", _claude_code),
    "codex": Client("Codex", _codex),
    "cursor": Client("Cursor", _cursor),
    "vscode": Client("VS Code", _vscode),
    "claude-desktop": Client("Claude Desktop", _claude_desktop),
    "chatgpt": Client("ChatGPT", _chatgpt, on_the_web=True, pairs=True),
    "claude-web": Client("Claude on the web", _claude_web, on_the_web=True, pairs=True),
    "devcontainer": Client("Dev container", _devcontainer, grants=("tools",)),
    "generic": Client("Any MCP client", _generic, pairs=True),
}


def _client(name: str, remote: bool) -> Client:
    """On another machine Claude Desktop has no bridge to start, and takes a connector as Claude on the web does."""
    return CLIENTS["claude-web" if remote and name == "claude-desktop" else name]


def invitation(name: str, key: CreateKey | None = None, remote: bool = False) -> InviteClient:
    """Makes the request for the gateway. A `remote` client runs on another machine, so it gets the public address."""
    client = _client(name, remote)
    return InviteClient(key or CreateKey(name, client.grants), client.pairs, remote or client.on_the_web)


def guide(name: str, invited: ClientInvited, remote: bool = False) -> Guide:
    client = _client(name, remote)
    base = invited.local_url
    notes = []
    if name == "devcontainer" and not remote:
        base = f"http://{CONTAINER_HOST}:{urlsplit(base).port}"
        notes.append(
            "--host 0.0.0.0 also opens the port to your network. The docker0 address, often 172.17.0.1, doesn't."
        )
    elif remote or client.on_the_web:
        base = invited.public_url or base
        if not invited.public_url:
            notes.append(
                f"{client.title} can't reach {base} from elsewhere. "
                "Run `hawser tunnel start` or set gateway.public_url, and use that address in its place above. "
                "All else stays good."
            )
        elif invited.temporary:
            notes.append("This address lasts until the tunnel stops. For one that stays, see docs/public.md.")
    connection = _Connection(base, invited, remote)
    allows = describe_key(invited.key)
    steps = client.steps(connection)
    return Guide(name, invited.key.id, invited.secret, connection.url, allows, steps, notes, invited.pairing_code)
