"""The `tools:` list: commands that the owner declares as tools."""

from typing import Any, Literal

from services.config.section import Seconds, Section


class Parameter(Section, frozen=True):
    name: str
    type: Literal["string", "integer", "number", "boolean", "path"] = "string"
    description: str = ""
    default: Any = None
    enum: tuple[Any, ...] = ()
    pattern: str | None = None


class DeclaredTool(Section, frozen=True):
    name: str
    command: str
    description: str = ""
    parameters: tuple[Parameter, ...] = ()
    timeout_sec: Seconds = 600
    cwd: str | None = None
    network: bool = False
    unconfined: bool = False
