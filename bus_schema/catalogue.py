"""What workers and machines offer."""

from typing import Any

from bus_schema.base import Event, Record


class ToolSpec(Record):
    name: str
    description: str
    schema: dict[str, Any]
    grant: str  # empty: every key
    read_only: bool = False
    destructive: bool = False
    idempotent: bool = False
    open_world: bool = False
    waits: bool = False  # it keeps to its own `timeout_sec`, and never becomes a job
    listed: bool = True
    server: str = ""  # the MCP server that it comes from
    definition: dict[str, Any] | None = None  # that server's own description of it, served unchanged


class Presence(Record):
    """The hub's word on a machine."""

    key: str
    online: bool
    since: float  # when it connected, or was last seen
    address: str = ""
    link: str = ""  # names the connection, so that a hub knows when a newer one replaced its own


class Offer(Record):
    target: str
    tools: list[ToolSpec] = []
    facts: dict[str, str] = {}  # for the owner: os, roots, shell mode, sandbox
    warnings: list[str] = []  # for the owner: what runs unconfined, what can't be undone
    extras: dict[str, Any] = {}  # data of one part, under its name
    presence: Presence | None = None


class OfferChanged(Event):
    target: str
