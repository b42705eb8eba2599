"""Frames on the WebSocket between a machine and the hub, one msgpack frame to a message."""

import re
from typing import Any

import msgspec

from bus_schema.base import Event, Record, Request
from bus_schema.calls import ReadOutput, SendInput, Text
from bus_schema.catalogue import Offer
from bus_schema.diff import ListDiff, ReadDiff
from bus_schema.mcp import ListServers, McpRequest, RefreshServers, WatchResource
from bus_schema.transfer import InspectFile, PushPiece, ReadPiece, ReceiveFile

LINK_PATH = "/ws/cli-shell"
MAX_FRAME = 32 << 20
MAX_HELLO = 4 << 20
HUB = "shell_hub"
REFUSED_HEADER = "Hawser-Refused"
"""Marks the hub's own refusal of a key, as against a proxy's or a captive portal's."""
MACHINE_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,39}")

CAPABILITY_OF_GRANT = {
    **dict.fromkeys(("read", "write", "skills"), "files"),
    **dict.fromkeys(("shell", "tools", "servers", "web"), "shell"),
}
"""What a machine's key must let it offer, for it to serve the tools of a grant."""
BUILT_IN = "built_in"
"""This extra of a machine's offer maps its built-in tools to their grants, those that are switched off too."""


def capability_for(request: Request[Any]) -> str:
    """Returns the capability that a request other than a plain tool call needs, if it needs one."""
    if isinstance(request, InspectFile | ReadPiece | ReceiveFile | PushPiece | ListDiff | ReadDiff):
        return "files"
    of_shell = ReadOutput | SendInput | McpRequest | ListServers | RefreshServers | WatchResource
    return "shell" if isinstance(request, of_shell) else ""


class ReconnectMachine(Request[Text]):
    """Asks the hub to drop a machine's link. The machine dials again, and its calls go on."""

    name: str


class ForgetMachine(Request[Text]):
    """Asks the hub to take a machine off the catalogue, end its calls and free its name. Its key stays good."""

    name: str


class LinkDropped(Event):
    """Tells whichever hub holds this machine's socket to close it."""

    name: str


class Frame(Record, tag=True):
    pass


class Hello(Frame):
    """Machine to hub: first, and again whenever its offer changes."""

    name: str
    offer: Offer
    journal: str = ""  # tells this daemon's journal from that of another with the same key and name


class Welcome(Frame):
    """Hub to machine: first, and again when either clock has jumped."""

    now: float  # the hub's clock, by which deadlines are set
    journal_since: float = 0  # a call sent earlier may have gone to a daemon with another journal


class Refused(Frame):
    """The hub's last word. The machine does not dial again."""

    reason: str


class Run(Frame):
    call: bytes  # the encoded envelope
    again: bool = False  # it may have been sent before
    stop: str = ""  # it must not start, or go on, for this reason


class Stop(Frame):
    call: str
    reason: str


class Answer(Frame):
    """Machine to hub: a note, or the reply."""

    call: str
    message: msgspec.Raw


class Settled(Frame):
    """The replies to these calls are on the bus, so the machine may forget them."""

    calls: list[str]


class Pull(Frame):
    """Machine to hub: a piece of the file that one of its calls in flight is to receive."""

    call: str
    offset: int
    length: int


class Pulled(Frame):
    call: str
    offset: int
    message: msgspec.Raw  # a `Piece` or a `Failure`
