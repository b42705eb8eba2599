"""A server's settings with their variables filled in, and the secrets among them."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from services.lib.config.servers import Server
from services.lib.secrets.redact import MASK
from services.lib.tools import Failed

_INHERITED = ("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER")
_INHERITED_ON_WINDOWS = ("APPDATA", "LOCALAPPDATA", "PATHEXT", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "USERPROFILE")
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_SECRET_NAME = re.compile("secret|token|pass|key|auth|credential|cookie", re.IGNORECASE)
SECRET_LENGTH = 12
"""A value this long is taken for a secret whatever its name."""
SHORTEST_SECRET = 4


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    env: dict[str, str]
    cwd: str
    url: str
    headers: dict[str, str]
    secrets: list[str]

    def redact(self, value: Any) -> Any:
        """Returns text or JSON without this server's secrets."""
        if isinstance(value, str):
            for secret in self.secrets:
                value = value.replace(secret, MASK)
        elif isinstance(value, dict):
            return {name: self.redact(each) for name, each in value.items()}
        elif isinstance(value, list):
            return [self.redact(each) for each in value]
        return value


def prepare(server: Server, variables: Mapping[str, str]) -> Launch:
    named: list[tuple[str, str]] = []

    def fill(found: re.Match[str]) -> str:
        name, default = found.groups()
        if name not in variables and default is None:
            raise Failed(f"It needs the variable {name}, which is not set where Hawser runs. Set it and restart Hawser")
        value = variables.get(name) or default or ""
        named.append((name, value))
        return value

    def expand(text: str) -> str:
        return _VARIABLE.sub(fill, os.path.expanduser(text) if text == "~" or text.startswith(("~/", "~\\")) else text)

    argv = [expand(word) for word in (server.command, *server.args)] if server.command else []
    env = {name: expand(value) for name, value in server.env.items()}
    headers = {name: expand(value).strip() for name, value in server.headers.items()}
    url, cwd = expand(server.url or ""), expand(server.cwd or "")
    named += [*env.items(), *headers.items(), *_options(argv)]
    named += [(name, value.rpartition(" ")[2]) for name, value in headers.items()]  # a token without its `Bearer`
    for address in (url, *argv, *env.values()):
        named += [("password", password) for password in re.findall(r"://[^/:@]*:([^/@]+)@", address)]
    query = url.partition("?")[2]
    named += [*parse_qsl(query), *re.findall(r"([^&=]+)=([^&]+)", query)]
    inherited = {name: variables[name] for name in (*_INHERITED, *_INHERITED_ON_WINDOWS) if name in variables}
    secrets = {spelling for name, value in named if _is_secret(name, value) for spelling in _spellings(value)}
    return Launch(argv, inherited | env, cwd, url, headers, sorted(secrets, key=len, reverse=True))


def _spellings(secret: str) -> set[str]:
    """Returns the secret as it is, and as a server prints it in JSON, in a traceback or in an address."""
    return {secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(secret, safe="", errors="replace")}


def _options(argv: list[str]) -> list[tuple[str, str]]:
    """Returns the values of `--token X` and `--token=X`."""
    pairs = [(word, after) for word, after in pairwise(argv) if after[:1] != "-"]
    pairs += [(word.partition("=")[0], word.partition("=")[2]) for word in argv]
    return [(name, value) for name, value in pairs if name[:1] == "-" and _SECRET_NAME.search(name)]


def _is_secret(name: str, value: str) -> bool:
    if value.lower() in ("true", "false", "none"):
        return False
    if os.path.isabs(value) and os.path.exists(value.split(os.pathsep)[0]):  # Errors must be able to name a path.
        return False
    return len(value) >= (SHORTEST_SECRET if _SECRET_NAME.search(name) else SECRET_LENGTH)


def public_name(server: Server) -> str:
    """Returns what a server runs or reaches, without the arguments, path or query, which may hold secrets."""
    if server.command:
        return os.path.basename(server.command).partition(" ")[0]
    try:
        return urlsplit(server.url or "").netloc.rpartition("@")[2]
    except ValueError:
        return ""
