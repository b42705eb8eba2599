"""What one key sees of the catalogue. It is worked out once for each state of the catalogue."""

import re
from fnmatch import fnmatchcase
from functools import cached_property

import msgspec

from bus_schema.catalogue import ToolSpec
from bus_schema.keys import Key
from bus_schema.mcp import ServerState, servers_of
from bus_schema.streams import machine_name
from services.gateway.calls.context import Gateway
from services.gateway.calls.routing import Router, away_notice, may_use_servers
from services.gateway.mcp.jsonrpc import Json, encode, member
from services.gateway.mcp.revisions import well_formed
from services.lib.tools import digest

SERVERS_TRIED = 10


class Source(msgspec.Struct, frozen=True):
    """Where a prompt or a resource comes from: a worker itself, or a server that a worker or a machine runs."""

    target: str
    server: str = ""


def _allows_every_tool(key: Key, prefix: str) -> bool:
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
        self._router = router
        self._key = key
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
    def servers(self) -> dict[Source, ServerState]:
        """The key may use the prompts and resources of these servers."""
        return {
            Source(target, server.name): server
            for target, offer in self._router.offers.items()
            if may_use_servers(self._key, target)
            for server in servers_of(offer)
            if _allows_every_tool(self._key, server.prefix)
        }

    @cached_property
    def prompts(self) -> dict[str, tuple[Source, Json]]:
        """These go by name. Workers come first, so that no server can take over one of theirs."""
        found = [
            (Source(target), prompt)
            for target, offer in self._router.offers.items()
            if not machine_name(target) and _allows_every_tool(self._key, "")
            if member(offer.extras, "prompts").get("grant") in self._key.grants
            for prompt in offer.extras["prompts"]["prompts"]
        ]
        found += [(source, prompt) for source, server in self.servers.items() for prompt in server.prompts]
        prompts: dict[str, tuple[Source, Json]] = {}
        for source, prompt in found:
            prompts.setdefault(str(prompt.get("name")), (source, prompt))
        return prompts

    @cached_property
    def digests(self) -> dict[str, str]:
        """Each list has a digest, which changes when the list does."""
        resources = [
            (source, each.resources, each.templates, each.resource_changes)
            for source, each in self.servers.items()
            if "resources" in each.capabilities
        ]
        return {"tools": digest(self.tools), "prompts": digest(self.prompts), "resources": digest(resources)}

    def able_to(self, capability: str, ready: bool = False) -> list[Source]:
        present = [source for source in self.servers if not away_notice(self._router.offers[source.target])]
        able = [source for source in present if capability in self.servers[source].capabilities]
        return [source for source in able if not ready or self.servers[source].state == "ready"]

    def holders_of(self, uri: str, capability: str = "resources") -> list[Source]:
        """Returns the servers to ask for a resource. One that a tool's result named may be on no list."""
        able = self.able_to(capability)
        listed = [source for source in able if uri in self.servers[source].resources + self.servers[source].templates]
        matching = [source for source in able if any(_may_match(each, uri) for each in self.servers[source].templates)]
        return (listed or matching or self.able_to(capability, ready=True))[:SERVERS_TRIED]

    @cached_property
    def mirroring_tools(self) -> set[str]:
        """These tools want some of their arguments repeated in headers."""
        return {spec.name for spec in self.tools if b'"x-mcp-header"' in encode(spec.schema)}


def _may_match(template: str, uri: str) -> bool:
    """The SDK's `UriTemplate` is too strict for others' servers: by it, `file:///{path}` does not match a subfolder."""
    first, *others = re.split(r"\{[^{}]*\}", template)
    return uri.startswith(first) and all(piece in uri for piece in others)


class Views:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._views: dict[str, View] = {}
        gateway.catalogue.on_change(self._views.clear)

    def of(self, key: Key) -> View:
        if key.id not in self._views:
            self._views[key.id] = View(self._gateway.router, key)
        return self._views[key.id]

    def forget(self, key: str) -> None:
        self._views.pop(key, None)
