"""Turns a typed function into a tool. It uses no Redis, since workers and the machine daemon share it."""

from services.lib.tools.call import Call, digest
from services.lib.tools.errors import Conflict, Failed, Invalid, NotFound, NotStarted, OutcomeUnknown, Refused
from services.lib.tools.tool import Args, Tool, about, tool
from services.lib.tools.toolbox import Part, Toolbox, bind

__all__ = [
    "Args",
    "Call",
    "Conflict",
    "Failed",
    "Invalid",
    "NotFound",
    "NotStarted",
    "OutcomeUnknown",
    "Part",
    "Refused",
    "Tool",
    "Toolbox",
    "about",
    "bind",
    "digest",
    "tool",
]
