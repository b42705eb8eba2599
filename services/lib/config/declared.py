"""The `tools:` list: commands that the owner declares as tools."""

import re
from typing import Any, Literal

import msgspec

from services.lib.config.section import Seconds, Section
from services.lib.config.template import Template, parse_template

MAX_COMMAND = 16_384

_TYPES: dict[str, Any] = {"string": str, "path": str, "integer": int, "number": int | float, "boolean": bool}


class Parameter(Section, frozen=True):
    name: str  # what {name} in the command stands for
    type: Literal["string", "integer", "number", "boolean", "path"] = "string"  # what the value must be
    description: str = ""  # tells the agent what to pass
    default: Any = None  # without one, the parameter is required
    enum: tuple[Any, ...] = ()  # the only values allowed
    pattern: str | None = None  # a regular expression that the whole value must match
    allow_options: bool = False  # a value may begin with `-`

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z_]\w{0,63}", self.name, re.ASCII):
            raise ValueError(f"The parameter name {self.name!r} must be letters, digits and _")
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise ValueError(f"The pattern of {self.name!r} is no regular expression: {error}") from None
        for value in self.enum if self.default is None else (*self.enum, self.default):
            self.spell(value)

    def spell(self, value: Any) -> str:
        """Returns the value as its program gets it. Raises `ValueError` if this parameter does not take it."""
        try:
            value = msgspec.convert(value, _TYPES[self.type])
        except msgspec.ValidationError:
            hint = " (put it in quotes)" if _TYPES[self.type] is str else ""
            raise ValueError(f"{self.name!r} takes the type {self.type}, not {str(value)[:80]}{hint}") from None
        text = str(value).lower() if self.type == "boolean" else str(value)
        if self.enum and value not in self.enum:
            raise ValueError(f"{self.name!r} must be one of {', '.join(map(str, self.enum))}, not {text[:80]!r}")
        if self.pattern and not re.fullmatch(self.pattern, text):
            raise ValueError(f"{self.name!r} must match {self.pattern}, and {text[:80]!r} does not")
        return text


class DeclaredTool(Section, frozen=True):
    name: str  # what agents call it
    command: str  # bash, with {name} for each value; {{ and }} are literal braces
    description: str = ""  # tells the agent what it does
    parameters: tuple[Parameter, ...] = ()
    timeout_sec: Seconds = 600  # then its processes are ended
    cwd: str | None = None  # by default the first root
    network: bool = False  # it may use the network
    unconfined: bool = False  # it runs outside the sandbox
    container_folder: str | None = None  # where callers see the first root; by default /workspaces/NAME or /workspace

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,48}", self.name):
            raise ValueError(f"The tool name {self.name!r} must be 1 to 48 letters, digits, _ and -")
        if not self.command.strip() or re.search(r"[\0\1]", self.command):
            raise ValueError(f"The command of {self.name!r} is empty or holds a control character")
        if len(self.command) > MAX_COMMAND:
            raise ValueError(f"The command of {self.name!r} is over {MAX_COMMAND:,} characters. Put it in a script")
        if len({each.name for each in self.parameters}) < len(self.parameters):
            raise ValueError(f"Two parameters of {self.name!r} have the same name")
        try:
            self.template()
        except ValueError as error:
            raise ValueError(f"In the command of {self.name!r}: {error}") from None

    def template(self) -> Template:
        free_text = [each.name for each in self.parameters if _TYPES[each.type] is str and not each.enum]
        return parse_template(self.command, [each.name for each in self.parameters], free_text)
