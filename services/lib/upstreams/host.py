"""Keeps the servers of a config running, and offers them through a toolbox."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from bus_schema import mcp
from bus_schema.base import Caller, Reply
from bus_schema.calls import Text
from bus_schema.catalogue import Offer, ToolSpec
from bus_schema.mcp import SERVERS, McpRequest, McpResult, ServerList, ServerState
from bus_schema.streams import LOCAL
from services.lib.config.live import LiveSettings
from services.lib.config.servers import Server
from services.lib.runtime.tasks import Tasks
from services.lib.tools import Call, Failed, Invalid, NotFound, Part, Refused, Toolbox
from services.lib.tools.coerce_arguments import suggest
from services.lib.tools.toolbox import Runner
from services.lib.upstreams.coerce_arguments import coerce_for_server
from services.lib.upstreams.launch import public_name
from services.lib.upstreams.listing import LISTS, list_all, listings_in
from services.lib.upstreams.messages import Json, object_in
from services.lib.upstreams.prefixes import exposed_name, is_chosen, prefix_of
from services.lib.upstreams.relay import Relayer
from services.lib.upstreams.upstream import Upstream, identity

REFRESH_SEC = 10


class Host:
    def __init__(
        self,
        toolbox: Toolbox,
        settings: LiveSettings,
        home: Path,
        machine: str,
        reserved: Callable[[], Collection[str]],
        earlier: Offer | None = None,
    ) -> None:
        """`reserved` gives the names of Hawser's own tools, which no server may take.

        `earlier` is the offer of the host that this one takes over from, whose calls may be waiting.
        """
        self._inherited = listings_in(earlier) if earlier else {}
        self._toolbox = toolbox
        self._settings = settings
        self._folder = home / "servers"
        self._machine = machine
        self._reserved = reserved
        self._tasks = Tasks()
        self._relayer = Relayer()
        self._running: dict[str, tuple[Upstream, asyncio.Task[None]]] = {}
        self._prompts: dict[tuple[str, str], str] = {}
        self._offered: tuple[list[ToolSpec], list[ServerState], list[Upstream]] | None = None
        self._states: list[ServerState] = []
        self._closed = False
        toolbox.on(McpRequest, self._serve)
        toolbox.on(mcp.WatchResource, self._watch)
        toolbox.on(mcp.DropWaiting, self._drop_waiting)
        toolbox.on(mcp.ListServers, self._list)
        toolbox.on(mcp.RefreshServers, self._refresh)
        settings.on_change(self._apply_settings)
        self._apply_settings()

    async def close(self) -> None:
        self._closed = True
        await self._tasks.close()

    def _apply_settings(self) -> None:
        if self._closed:
            return
        wanted = {server.name: server for server in self._settings.now.servers if server.enabled}
        stopping = {}
        for name, (upstream, task) in list(self._running.items()):
            if name in wanted and identity(wanted[name]) == identity(upstream.server):
                upstream.server = wanted.pop(name)
            else:
                task.cancel()
                stopping[name] = task
                del self._running[name]
        for name, server in wanted.items():
            upstream = Upstream(server, self._folder, self.publish, self._inherited.pop(name, None))
            self._running[name] = upstream, self._tasks.spawn(_run_after(stopping.get(name), upstream))
        self.publish()

    def publish(self) -> None:
        """Of two things with one name, the server that comes first in the config keeps it."""
        tools: list[tuple[ToolSpec, Runner]] = []
        states: list[ServerState] = []
        tool_names = set(self._reserved())
        prompt_names: set[str] = set()
        self._prompts = {}
        for server in self._settings.now.servers:
            if server.name not in self._running:
                states.append(ServerState(server.name, "not_started", "It has `enabled: false`", public_name(server)))
                continue
            upstream, _ = self._running[server.name]
            prompts = []
            chosen = [tool for tool in upstream.listing.tools if is_chosen(server, tool["name"])]
            for tool in chosen:
                name = exposed_name(server, tool["name"], tool_names)
                tool_names.add(name)
                tools.append((_spec(server, name, tool), functools.partial(self._call, upstream, tool)))
            for prompt in upstream.listing.prompts:
                name = exposed_name(server, prompt["name"], prompt_names)
                prompt_names.add(name)
                self._prompts[server.name, name] = prompt["name"]
                prompts.append(prompt | {"name": name})
            states.append(_state(upstream, len(chosen), prompts))
        offered = [spec for spec, _ in tools], states, [upstream for upstream, _ in self._running.values()]
        if offered != self._offered:
            self._offered = offered
            self._states = states
            local = ", ".join(upstream.server.name for upstream in offered[2] if upstream.server.command)
            warnings = [f"These MCP servers run unconfined, with all your rights: {local}."] if local else []
            extra = msgspec.to_builtins(states) or None
            self._toolbox.put(SERVERS, Part(tools, warnings=warnings, extra=extra, describe=self._describe))

    def _call(self, upstream: Upstream, tool: Json, args: dict[str, Any], call: Call) -> Awaitable[Reply]:
        params = {"name": tool["name"], "arguments": coerce_for_server(object_in(tool, "inputSchema"), args)}
        return self._relayer.request(upstream, "tools/call", params, call)

    async def _drop_waiting(self, request: mcp.DropWaiting, call: Call) -> Text:
        self._relayer.cancel_parked(request.before, request.keys)
        return Text("")

    async def _serve(self, request: McpRequest, call: Call) -> Reply:
        upstream = self._upstream(request.server, call)
        method, params = request.method, request.params
        seconds = upstream.server.timeout_sec
        if method in ("resources/list", "resources/templates/list"):
            return McpResult({LISTS[method][0]: await list_all(await upstream.connected(), method, seconds)})
        if method == "resources/subscribe":
            updates = await upstream.subscriptions.subscribe(await upstream.connected(), params["uri"], seconds)
            return McpResult({"updates": updates})
        if method == "prompts/get":
            params = self._with_true_name(request.server, params)
        elif method == "completion/complete":
            if "name" in params["ref"]:
                params = params | {"ref": self._with_true_name(request.server, params["ref"])}
        elif method != "resources/read":
            raise Invalid(f"Hawser does not relay {method}.")
        return await self._relayer.request(upstream, method, params, call)

    def _with_true_name(self, server: str, params: Json) -> Json:
        if (server, params["name"]) not in self._prompts:
            raise NotFound(f"Server {server} no longer has that prompt. List the prompts again.")
        return params | {"name": self._prompts[server, params["name"]]}

    async def _watch(self, request: mcp.WatchResource, call: Call) -> mcp.Updates:
        upstream = self._upstream(request.server, call)
        if not upstream.connection:
            raise Failed(f"Server {request.server} is not running.")
        return mcp.Updates(await upstream.subscriptions.watch(upstream.connection, request.uri, request.seen))

    async def _list(self, request: mcp.ListServers, call: Call) -> ServerList:
        return ServerList(self._states)

    async def _refresh(self, request: mcp.RefreshServers, call: Call) -> ServerList:
        self._settings.refresh()
        if self._settings.problem:
            why = self._settings.problem if call.caller.is_owner else "Its owner sees why in `hawser status`."
            raise Invalid(f"The config has a fault, so the last good one stays in force. {why}")
        chosen = [upstream for name, (upstream, _) in self._running.items() if request.server in ("", name)]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(each.refresh(request.restart) for each in chosen)), REFRESH_SEC)
        return ServerList([state for state in self._states if request.server in ("", state.name)])

    async def _describe(self, caller: Caller) -> str:
        is_in_reach = not caller.machines or self._machine in caller.machines
        if SERVERS not in caller.grants or not self._states or not is_in_reach:
            return ""
        each = ", ".join(f"{state.name} ({state.state}, {state.tools} tools)" for state in self._states)
        where = " on local" if self._machine == LOCAL else ""
        return f"MCP servers{where}: {each}. agent_list_servers tells more."

    def _upstream(self, name: str, call: Call) -> Upstream:
        if SERVERS not in call.caller.grants:
            raise Refused(f"This needs the grant {SERVERS!r}. Ask the owner for a key that has it.")
        if name not in self._running:
            raise NotFound(f"No server {name[:64]!r} runs here.{suggest(name, self._running)}")
        return self._running[name][0]


async def _run_after(earlier: asyncio.Task[None] | None, upstream: Upstream) -> None:
    if earlier:  # It may hold a port or a lock that the new process needs.
        await asyncio.wait([earlier])
    await upstream.run()


def _spec(server: Server, name: str, tool: Json) -> ToolSpec:
    """A server's tool is never `read_only`, whatever the server says: that would let a call be run twice."""
    return ToolSpec(
        name,
        str(tool.get("description") or ""),
        {"type": "object"} | object_in(tool, "inputSchema"),
        SERVERS,
        destructive=True,
        open_world=True,
        listed=server.listed,
        server=server.name,
        definition={member: value for member, value in tool.items() if member != "inputSchema"},
    )


def _state(upstream: Upstream, tools: int, prompts: list[Json]) -> ServerState:
    server, listing = upstream.server, upstream.listing
    return ServerState(
        server.name,
        upstream.state,
        upstream.detail,
        public_name(server),
        pid=upstream.connection.transport.pid if upstream.connection else 0,
        tools=tools,
        prefix=prefix_of(server),
        instructions=listing.instructions,
        capabilities=listing.capabilities,
        prompts=prompts,
        resources=listing.resources,
        templates=listing.templates,
        resource_changes=upstream.resource_changes,
    )
