"""Frames on the WebSocket between a machine and the hub, one msgpack frame to a message."""

from bus_schema.base import Record
from bus_schema.catalogue import Offer

LINK_PATH = "/ws/cli-shell"
MAX_FRAME = 32 << 20


class Frame(Record, tag=True):
    pass


class Hello(Frame):
    """Machine to hub: first, and again whenever its offer changes."""

    name: str
    offer: Offer


class Welcome(Frame):
    now: float  # the hub's clock, by which deadlines are set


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
    message: bytes


class Settled(Frame):
    """The replies to these calls are on the bus, so the machine may forget them."""

    calls: list[str]
