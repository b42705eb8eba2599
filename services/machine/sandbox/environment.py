"""The variables and git settings that a command gets. A confined one gets none of the owner's secrets."""

import configparser
import os
import re
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from services.machine.fs.paths import is_within

HARMLESS = (
    *("PATH", "LANG", "LC_*", "TZ", "USER", "LOGNAME", "JAVA_HOME", "GOROOT", "GOTOOLCHAIN", "RUSTUP_*", "PYENV_*"),
    "NVM_DIR",
)
CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT"),
    *("GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "NPM_CONFIG_CAFILE"),
)
SOURCES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "PIP_*INDEX_URL", "PIP_TRUSTED_HOST", "PIP_PROXY"),
    *("UV_*INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "GOPROXY", "GOSUMDB"),
    *("*NPM_CONFIG_*REGISTRY", "NPM_CONFIG_*PROXY", "COREPACK_NPM_REGISTRY", "YARN_REGISTRY", *CERTIFICATES),
    *("GOPRIVATE", "GONOPROXY", "GONOSUMDB"),
)
"""These say where packages come from."""
IN_LOCK_FILES = ("UV_*INDEX*", "*NPM_CONFIG_*REGISTRY")
"""These count without a network too: uv would take a lock file that names another index as outdated."""
UNATTENDED = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}
UNATTENDED |= {"GIT_EDITOR": "true"}  # `git rebase --continue` takes the message as it is.
NO_RETRIES = dict.fromkeys(("npm_config_fetch_retries", "pnpm_config_fetch_retries", "CARGO_NET_RETRY"), "0")
NO_RETRIES |= dict.fromkeys(("PIP_RETRIES", "UV_HTTP_RETRIES"), "0")
"""Without a network, pnpm would try for minutes before the agent learns why."""
NO_HARD_LINKS = {"UV_LINK_MODE": "copy"}
"""The cache is another mount than the roots, so uv would warn at each install."""
IN_CACHE = {
    "XDG_CACHE_HOME": "",
    "XDG_DATA_HOME": "share",
    "XDG_STATE_HOME": "state",
    "npm_config_cache": "npm",
    "CARGO_HOME": "cargo",
    "GOPATH": "go",
    "GRADLE_USER_HOME": "gradle",
    "MAVEN_USER_HOME": "maven/.m2",
}


def search_path(roots: Iterable[str]) -> str:
    """Returns PATH without the folders in which an agent could put a program."""
    folders = (each for each in os.get_exec_path() if os.path.isabs(each))
    return os.pathsep.join(each for each in folders if not any(is_within(os.path.realpath(each), r) for r in roots))


def owners_environment() -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if not name.startswith("HAWSER_")}
    return {"PATH": os.defpath} | own | UNATTENDED


def clean_environment(more: Iterable[str], network: bool) -> dict[str, str]:
    """`more` are the owner's entries: a name, a glob or NAME=value."""
    own = owners_environment()
    clean = {"LANG": "C.UTF-8", "SHELL": "/bin/bash"} | _named(own, HARMLESS) | UNATTENDED | NO_HARD_LINKS
    sources = _named(_package_settings(Path.home()) | own, SOURCES)
    if not network:
        sources = _named(sources, IN_LOCK_FILES) | NO_RETRIES
    clean |= {name: without_credentials(value) for name, value in sources.items()}
    for entry in more:
        name, is_set, value = entry.partition("=")
        clean |= {name: value} if is_set else _named(own, [name.upper()])
    return clean


def without_credentials(addresses: str) -> str:
    return re.sub(r"(^|://)[^\s/]*@", r"\1", addresses)


def _named(variables: dict[str, str], globs: Iterable[str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if any(fnmatchcase(name.upper(), g) for g in globs)}


def go_settings(user: Path) -> dict[str, str]:
    """Returns what `go env -w` has saved, under the variables that override it."""
    saved: dict[str, str] = {}
    for folder in ("Library/Application Support", os.environ.get("XDG_CONFIG_HOME") or ".config"):
        with suppress(OSError, ValueError):
            saved.update(re.findall(r"(?m)^(GO\w+)=(.*)$", (user / folder / "go/env").read_text()))
    return saved | _named(dict(os.environ), ["GO*"])


def _package_settings(user: Path) -> dict[str, str]:
    """Returns what the config files of pip, npm, uv and Go say, as variables. The files may hold tokens."""
    found = go_settings(user)
    pip = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error, ValueError):
        files = [Path("/etc/pip.conf"), user / ".pip/pip.conf", user / ".config/pip/pip.conf"]
        pip.read([*files, os.environ.get("PIP_CONFIG_FILE", "")], "utf-8-sig")
    for section in filter(pip.has_section, ("global", "install")):
        found |= {f"PIP_{name.upper().replace('-', '_')}": value for name, value in pip.items(section)}
    with suppress(OSError, ValueError, KeyError):
        for name, value in re.findall(r"(?m)^\s*([@\w:-]+)\s*=\s*(\S+)", (user / ".npmrc").read_text("utf-8-sig")):
            found[f"npm_config_{name if '@' in name else name.replace('-', '_')}"] = value.strip("\"'")
        found["pnpm_config_registry"] = found["npm_config_registry"]  # pnpm reads the file, but not npm's variables.
    with suppress(OSError, ValueError, KeyError):
        uv = tomllib.loads((user / ".config/uv/uv.toml").read_text("utf-8-sig"))
        found["UV_DEFAULT_INDEX"] = {bool(index.get("default")): index["url"] for index in uv["index"]}[True]
    return found
