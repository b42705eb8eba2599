"""What one key sees of the catalogue. Plain decisions, worked out once for each state of it."""

import re
from fnmatch import fnmatchcase
from functools import cached_property

import msgspec

from bus_schema.catalogue import ToolSpec
from bus_schema.keys import Key
from bus_schema.mcp import ServerState, servers_of
from bus_schema.streams import machine_name
from services.gateway.calls.routing import Router, absence, may_use_servers
from services.gateway.mcp.jsonrpc import Json, encode, member
from services.gateway.mcp.revisions import well_formed
from services.lib.tools.call import digest

SERVERS_TRIED = 10


class Place(msgspec.Struct, frozen=True):
    target: str
    server: str = ""


def _covers(key: Key, prefix: str) -> bool:
    """A key that is limited to some tools gets prompts and resources only where it may call every tool."""
    return not key.tools or any(fnmatchcase(f"{prefix}*", glob) for glob in key.tools)


def as_tool(spec: ToolSpec) -> Json:
    if spec.definition is not None:
        return spec.definition | {"name": spec.name, "inputSchema": spec.schema}
    hints = {"readOnlyHint": spec.read_only, "destructiveHint": spec.destructive, "openWorldHint": spec.open_world}
    if spec.idempotent and not spec.read_only:  # It is false unless said, and means nothing for a read.
        hints["idempotentHint"] = True
    return {"name": spec.name, "description": spec.description, "inputSchema": spec.schema, "annotations": hints}


class View:
    def __init__(self, router: Router, key: Key) -> None:
        self._router, self._key = router, key
        self._mirrors: dict[str, bool] = {}
        self._server_tools: list[Json] | None = None

    async def server_tools(self) -> list[Json]:
        if self._server_tools is None:
            tools = [as_tool(spec) for spec in self.tools if spec.definition is not None]
            self._server_tools = await well_formed("tools/list", "tools", tools)
        return self._server_tools

    @cached_property
    def tools(self) -> list[ToolSpec]:
        return self._router.listing(self._key)

    @cached_property
    def servers(self) -> dict[Place, ServerState]:
        """Those whose prompts and resources it may use."""
        return {
            Place(target, server.name): server
            for target, offer in self._router.offers.items()
            if may_use_servers(self._key, target)
            for server in servers_of(offer)
            if _covers(self._key, server.prefix)
        }

    @cached_property
    def prompts(self) -> dict[str, tuple[Place, Json]]:
        """By name. Workers come first, so that no server can take over one of theirs."""
        found = [
            (Place(target), prompt)
            for target, offer in self._router.offers.items()
            if not machine_name(target) and _covers(self._key, "")
            if member(offer.extras, "prompts").get("grant") in self._key.grants
            for prompt in offer.extras["prompts"]["prompts"]
        ]
        found += [(place, prompt) for place, server in self.servers.items() for prompt in server.prompts]
        prompts: dict[str, tuple[Place, Json]] = {}
        for place, prompt in found:
            prompts.setdefault(str(prompt.get("name")), (place, prompt))
        return prompts

    @cached_property
    def marks(self) -> dict[str, str]:
        """For each list, a value that changes when it does."""
        resources = [
            (place, each.resources, each.templates, each.resource_changes)
            for place, each in self.servers.items()
            if "resources" in each.capabilities
        ]
        return {"tools": digest(self.tools), "prompts": digest(self.prompts), "resources": digest(resources)}

    def able_to(self, capability: str) -> list[Place]:
        return [
            place
            for place, server in self.servers.items()
            if capability in server.capabilities and not absence(self._router.offers[place.target])
        ]

    def holders_of(self, uri: str, capability: str = "resources") -> list[Place]:
        """The servers to ask for a resource. One that a tool's result named may be on no list."""
        able = self.able_to(capability)
        listed = [place for place in able if uri in self.servers[place].resources + self.servers[place].templates]
        fitting = [place for place in able if any(_fits(each, uri) for each in self.servers[place].templates)]
        ready = [place for place in able if self.servers[place].state == "ready"]
        return (listed or fitting or ready)[:SERVERS_TRIED]

    def mirrors_arguments(self, spec: ToolSpec) -> bool:
        """Whether a tool wants some of its arguments repeated in headers."""
        if spec.name not in self._mirrors:
            self._mirrors[spec.name] = b'"x-mcp-header"' in encode(spec.schema)
        return self._mirrors[spec.name]


def _fits(template: str, uri: str) -> bool:
    first, *others = re.split(r"\{[^{}]*\}", template)
    return uri.startswith(first) and all(piece in uri for piece in others)


class Views:
    def __init__(self) -> None:
        self._router: Router | None = None
        self._views: dict[str, View] = {}

    def of(self, router: Router, key: Key) -> View:
        if router is not self._router:
            self._router, self._views = router, {}
        return self._views.get(key.id) or self._views.setdefault(key.id, View(router, key))

    def forget(self, key: str) -> None:
        self._views.pop(key, None)
