"""Reads the server lists of Claude Desktop, Claude Code, Cursor and VS Code."""

import json
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from services.lib.config.servers import Server
from services.lib.tools import Invalid
from services.lib.upstreams.messages import Json, object_in

MAX_FILE = 64 << 20

_STRING = r'"(?:[^"\\]|\\.)*+"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")


class ImportedServer(msgspec.Struct):
    name: str
    settings: Json | None = None  # It is None where the server can't be imported.
    notes: list[str] = []


def read_servers(path: Path, here: Path) -> list[ImportedServer]:
    """`here` picks the project in Claude Code's `~/.claude.json`."""
    document = _load(path)
    project = _project_of(path.absolute())
    listed = object_in(document, "mcpServers") | object_in(document, "servers")
    listed |= object_in(object_in(document, "mcp"), "servers")
    found = {name: _convert(name, entry, project) for name, entry in listed.items()}
    for name, entry in object_in(object_in(object_in(document, "projects"), str(here)), "mcpServers").items():
        found[name] = _convert(name, entry, here)
    if not found:
        raise Invalid(f"{path} lists no servers under `mcpServers` or `servers`. Check that it is the right file.")
    return list(found.values())


def _load(path: Path) -> Any:
    with path.open("rb") as file:
        data = file.read(MAX_FILE + 1)
    if len(data) > MAX_FILE:
        raise Invalid(f"{path} is over {MAX_FILE >> 20} MiB. Copy its `mcpServers` into a file of their own.")
    try:
        # VS Code allows comments and trailing commas. Line ends stay, so that an error names the right line.
        text = _COMMENT.sub(lambda hit: hit[1] or "\n" * hit[0].count("\n"), data.decode(json.detect_encoding(data)))
        return json.loads(_LAST_COMMA.sub(lambda hit: hit[1] or "", text))
    except json.JSONDecodeError as error:
        raise Invalid(f"{path}, line {error.lineno}: {error.msg}. Mend the JSON there.") from None
    except UnicodeDecodeError:
        raise Invalid(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None
    except RecursionError, ValueError:
        raise Invalid(f"{path} is nested too deeply, or holds too long a number.") from None


def _project_of(path: Path) -> Path | None:
    """Returns the folder in which the file's client would start its servers."""
    if path.name == ".mcp.json":
        return path.parent
    in_project = path.parent.name in (".vscode", ".cursor") and path.parent.parent != Path.home()
    return path.parent.parent if in_project else None


def _convert(name: str, entry: Any, project: Path | None) -> ImportedServer:
    found = ImportedServer(re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:64])
    if not isinstance(entry, dict):
        return ImportedServer(found.name, notes=["it is not an object"])
    if _is_this_bridge(name, entry):
        return ImportedServer(found.name, notes=["it is Hawser itself"])
    known = {"userHome": "${HOME}", "pathSeparator": os.sep, "/": os.sep}
    known |= {"workspaceFolder": str(project), "workspaceFolderBasename": project.name} if project else {}

    def translate(hit: re.Match[str]) -> str:
        kind, _, variable = hit[1].partition(":")
        if kind == "input":
            variable = re.sub(r"\W", "_", variable).upper()
            found.notes.append(f"set the variable {variable} before `hawser up`")
        elif kind == "workspaceFolder" and not project:
            found.notes.append("put a folder in place of ${workspaceFolder}")
        return f"${{{variable}}}" if kind in ("env", "input") else known.get(hit[1], hit[0])

    def translated(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: translated(each) for name, each in value.items() if each is not None}
        if isinstance(value, list):
            return [translated(each) for each in value]
        return re.sub(r"\$\{([^{}]*)\}", translate, value) if isinstance(value, str) else json.dumps(value)

    wanted = ("command", "args", "env", "cwd") if entry.get("command") else ("url", "headers")
    settings: Json = {"name": found.name} | {each: translated(entry[each]) for each in wanted if entry.get(each)}
    settings |= {each: value.strip() for each in ("command", "url") if isinstance(value := settings.get(each), str)}
    line = str(settings.get("command"))
    if "args" not in settings and re.match(r"[\w.-]+ ", line):
        with suppress(ValueError):  # Cursor takes a whole command line.
            settings["command"], *settings["args"] = shlex.split(line.replace("\\", "\\\\"))
    if project and "command" in settings:
        cwd = str(settings.get("cwd", ""))
        settings["cwd"] = cwd if cwd.startswith(("~", "$")) else str(project / cwd)
    if entry.get("envFile"):
        found.notes.append("it is switched off: move what its `envFile` holds into `env`, then enable it")
    if entry.get("disabled") or entry.get("envFile"):
        settings["enabled"] = False
    try:
        msgspec.convert(settings, Server)
    except msgspec.ValidationError as error:
        return ImportedServer(found.name or name, None, [str(error)])
    return ImportedServer(found.name, settings, found.notes)


def _is_this_bridge(name: str, entry: Json) -> bool:
    """Behind itself, a bridge would list its own tools without end."""
    program = os.path.basename(str(entry.get("command"))).removesuffix(".exe")
    return "hawser" in (name.lower(), program) or "hwk_" in json.dumps(entry)
