"""Turns a typed function into a tool. No Redis here: workers and the machine daemon share it."""

from services.toolkit.call import Call
from services.toolkit.errors import Failed, Invalid, NotFound, NotStarted, OutcomeUnknown, Refused
from services.toolkit.tool import Args, Tool, about, tool
from services.toolkit.toolbox import Part, Toolbox, bind

__all__ = [
    "Args",
    "Call",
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
    "tool",
]
