"""What a server offers. It is kept on disk, so that the tool list does not flicker while the server starts."""

from contextlib import suppress
from pathlib import Path

import msgspec

from bus_schema.catalogue import Offer
from bus_schema.mcp import servers_of
from services.lib.config.home import write_private
from services.lib.net.json_depth import is_deeper_than
from services.lib.tools import Failed
from services.lib.upstreams.connection import Connection, Rejected
from services.lib.upstreams.messages import Json, object_in
from services.lib.upstreams.normalize import normalize_item

VERSION = 1
MAX_ITEMS = 5000
MAX_BYTES = 8 << 20
MAX_DEPTH = 63
URIS_KEPT = 500
LISTS = {
    "tools/list": ("tools", "name"),
    "prompts/list": ("prompts", "name"),
    "resources/list": ("resources", "uri"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate"),
}


class Listing(msgspec.Struct):
    tools: list[Json] = []
    prompts: list[Json] = []
    resources: list[str] = []
    templates: list[str] = []
    capabilities: tuple[str, ...] = ()
    instructions: str = ""


class _Stored(msgspec.Struct):
    version: int
    settings: str
    listing: Listing


async def list_all(connection: Connection, method: str, seconds: float, most: int = MAX_ITEMS) -> list[Json]:
    """Returns a list's items from all its pages, each once."""
    member, identity = LISTS[method]
    items: dict[str, Json] = {}
    cursors: list[str] = []
    size = 0
    while len(cursors) < MAX_ITEMS:
        page = await connection.ask(method, {"cursor": cursors[-1]} if cursors else {}, seconds)
        found, cursor = page.get(member), page.get("nextCursor")
        for item in found if isinstance(found, list) else ():
            name = item.get(identity) if isinstance(item, dict) else None
            if not name or not isinstance(name, str) or name in items:
                continue
            written = msgspec.json.encode(item)
            size += len(written)
            if size > MAX_BYTES or len(items) == most:
                return list(items.values())
            if written.count(b"{") + written.count(b"[") <= MAX_DEPTH or not is_deeper_than(item, MAX_DEPTH):
                items[name] = normalize_item(item)
        if not cursor or not isinstance(cursor, str) or cursor in cursors:
            break
        cursors.append(cursor)
    return list(items.values())


async def with_tools(listing: Listing, connection: Connection, seconds: float) -> Listing:
    offered = connection.capabilities
    try:
        tools = await list_all(connection, "tools/list", seconds)
    except Rejected:
        if "tools" in offered:
            raise
        tools = []
    capabilities: list[str] = [name for name in ("resources", "completions") if name in offered]
    capabilities += ["subscribe"] if object_in(offered, "resources").get("subscribe") else []
    instructions = connection.instructions[:4000]
    return msgspec.structs.replace(listing, tools=tools, capabilities=tuple(capabilities), instructions=instructions)


async def with_side_lists(listing: Listing, connection: Connection, seconds: float) -> Listing:
    """Adds prompts and resources. A server whose tools work is not failed for these."""

    async def listed(method: str, most: int) -> list[Json]:
        with suppress(Failed):
            if method.partition("/")[0] in connection.capabilities:
                return await list_all(connection, method, seconds, most)
        return []

    return msgspec.structs.replace(
        listing,
        prompts=await listed("prompts/list", MAX_ITEMS),
        resources=[each["uri"] for each in await listed("resources/list", URIS_KEPT)],
        templates=[each["uriTemplate"] for each in await listed("resources/templates/list", URIS_KEPT)],
    )


def listings_in(offer: Offer) -> dict[str, Listing]:
    """Returns each server's tools and resources, as another host announced them."""
    listings = {
        state.name: Listing(resources=state.resources, templates=state.templates, capabilities=state.capabilities)
        for state in servers_of(offer)
    }
    for spec in offer.tools:
        if spec.server in listings:
            listings[spec.server].tools.append((spec.definition or {}) | {"inputSchema": spec.schema})
    return listings


def load_listing(path: Path, settings: str, inherited: Listing | None) -> Listing:
    """Returns what a server with these very settings offered last. Anything else on disk is as good as nothing."""
    if inherited and not path.exists():
        return inherited
    with suppress(OSError, msgspec.DecodeError):
        stored = msgspec.json.decode(path.read_bytes(), type=_Stored)
        if (stored.version, stored.settings) == (VERSION, settings):
            return stored.listing
    return Listing()


def save_listing(path: Path, settings: str, listing: Listing) -> None:
    with suppress(OSError):  # On a full disk the list is only late at the next start.
        write_private(path, msgspec.json.encode(_Stored(VERSION, settings, listing)))
