"""Files between machines. The receiver pulls pieces, so it sets the pace and can go on from any offset."""

from typing import ClassVar

from bus_schema.base import Record, RepeatableRequest, Reply
from bus_schema.calls import ToolCall

MAX_PIECE = 1 << 20
PUSH_TOOL = "push_file"


class FileFacts(Reply):
    path: str
    name: str
    size: int
    sha256: str
    stamp: str  # changes when the file does


class InspectFile(RepeatableRequest[FileFacts]):
    path: str


class Piece(Reply):
    data: memoryview


class ReadPiece(RepeatableRequest[Piece]):
    path: str
    stamp: str
    offset: int
    length: int


class ReceiveFile(ToolCall, kw_only=True):
    """A call of a transfer tool, passed on under its own id to the machine that gets the file."""

    source: str  # a machine's name
    file: FileFacts
    path: str = ""  # empty: a new file in `uploads/`


class Push(Record):
    """A file that a client sends through the gateway."""

    name: str
    size: int
    sha256: str


class Pushed(Reply):
    offset: int  # how much of the file the machine has


class PushPiece(RepeatableRequest[Pushed]):
    """Without data, it only asks how far the push has come."""

    durable: ClassVar[bool] = False

    push: Push
    offset: int = 0
    data: bytes = b""
