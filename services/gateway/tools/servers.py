"""The four `agent_*` tools, which reach MCP servers on any machine without a new tool list."""

import asyncio
import time
from contextlib import suppress
from typing import Annotated, Any

import msgspec

from bus_schema.calls import Halt
from bus_schema.catalogue import Offer, ToolSpec
from bus_schema.keys import Key, KeysChanged
from bus_schema.mcp import INPUT_SEC, PROXY, SERVERS, DropWaiting, ListServers, RefreshServers, ServerState, servers_of
from bus_schema.streams import machine_name
from services.gateway.calls.context import Gateway
from services.gateway.calls.routing import Route, away_notice, host_of, may_call, may_use_servers, require_online
from services.lib.bus.step import EVERY_AGENT
from services.lib.runtime.text import one_line
from services.lib.tools import Args, Call, Failed, Invalid, NotFound, NotStarted, Part, about, bind, tool
from services.lib.tools.coerce_arguments import suggest
from services.lib.tools.paging import PAGE_BYTES, fill_page

CALL_TOOL = "agent_call_tool"
ANSWER_SEC = 1.5
REFRESH_SEC = 15
RETELL_SEC = 0.5
NO_SERVERS = "No MCP servers are configured. The owner can add some with `hawser servers import FILE`."


def _hosts(gateway: Gateway, key: Key, machine: str = "") -> list[Offer]:
    return [
        offer
        for target, offer in gateway.router.offers.items()
        if (target == PROXY or SERVERS in offer.extras) and may_use_servers(key, target)
        if machine.lower() in ("", host_of(target))
    ]


def _tools(gateway: Gateway, key: Key, server: str, machine: str = "", name: str = "") -> list[tuple[str, ToolSpec]]:
    """Finds the tools that the key may call, listed or not. `name` is a tool's own, or the one shown."""
    hosts = _hosts(gateway, key, machine)
    known = {state.name: state for offer in reversed(hosts) for state in servers_of(offer)}
    if server and server not in known:
        server = next((each for each in known if each.lower() == server.lower()), server)
    if server and server not in known:
        raise NotFound(f"There is no server {server[:64]!r}.{suggest(server, known)} See agent_list_servers.")
    found = [
        (offer.target, spec)
        for offer in hosts
        for spec in offer.tools
        if spec.server and server in ("", spec.server) and name in ("", spec.name, _own_name(spec))
        if offer.target in gateway.router.tools[spec.name] and may_call(key, offer.target, spec)
    ]
    if server and not found and known[server].state != "ready":
        raise NotStarted(f"Server {server} is not running. {known[server].detail}")
    return found


def _own_name(spec: ToolSpec) -> str:
    return str((spec.definition or {}).get("name"))


def _page(lines: list[str], advice: str) -> str:
    page, more = fill_page(lines)
    return "\n".join([*page, f"[{len(lines) - len(page)} more; {advice}]"] if more else page)


def _describe(offer: Offer, states: list[ServerState], with_instructions: bool = False) -> list[str]:
    where = f" on {machine_name(offer.target)}" if machine_name(offer.target) else ""
    if away := away_notice(offer):
        return [f"{state.name}{where}: not_started. {away}" for state in states]
    described = []
    for state in states:
        lines = [f"{state.name}{where}: {state.state}, {state.tools} tools", *state.detail[:3000].splitlines()]
        if with_instructions and state.instructions:
            lines.append(one_line(state.instructions, 400))
        described.append("\n  ".join(lines))
    return described


@tool(SERVERS, read_only=True)
async def agent_list_servers(args: Args, call: Call, gateway: Gateway) -> str:
    """Lists the MCP servers behind the bridge: ready, failed (with why) or not_started."""

    async def ask(offer: Offer) -> list[str]:
        states = servers_of(offer)
        if not away_notice(offer):
            with suppress(Failed):  # The catalogue may be a moment behind.
                states = (await gateway.bus.call(offer.target, ListServers(), call.caller, ANSWER_SEC)).servers
        return _describe(offer, states, with_instructions=True)

    said = await asyncio.gather(*map(ask, _hosts(gateway, gateway.keys.get(call.caller.key))))
    return _page([*lines for lines in said], "get_status names them all") or NO_SERVERS


class ListToolsArgs(Args):
    server: str = ""
    query: Annotated[str, about("Words in a name or description", max_length=200)] = ""
    offset: Annotated[int, msgspec.Meta(ge=0)] = 0


@tool(SERVERS, read_only=True)
async def agent_list_tools(args: ListToolsArgs, call: Call, gateway: Gateway) -> str:
    """Finds the tools of MCP servers, unlisted ones too, with their schemas, for agent_call_tool."""
    words = args.query.lower().split()

    def score(spec: ToolSpec) -> int:
        name = f"{spec.server} {_own_name(spec)}".lower()
        description = spec.description.lower()
        return sum(3 * (word in name) + (word in description) for word in words) + 9 * (_own_name(spec) == args.query)

    found = _tools(gateway, gateway.keys.get(call.caller.key), args.server)
    scored = sorted(((score(spec), target, spec) for target, spec in found), key=lambda each: -each[0])
    found = [(target, spec) for points, target, spec in scored if points or not words][args.offset :]
    if not found:
        return "No tool matches. Try other words, or none."
    page, more = fill_page(_with_schema(target, spec) for target, spec in found)
    rest = f"[{len(found) - len(page)} more; narrow the query, or go on with offset={args.offset + len(page)}]"
    return "\n".join([*page, rest] if more else page)


def _with_schema(target: str, spec: ToolSpec) -> str:
    where = f" on {machine_name(target)}" if machine_name(target) else ""
    schema = msgspec.json.encode({name: each for name, each in spec.schema.items() if name != "$schema"}).decode()
    return f"{spec.server}{where} {_own_name(spec)}: {one_line(spec.description, PAGE_BYTES)}\n  {schema}"


class CallToolArgs(Args):
    server: str
    tool: str
    args: dict[str, Any] = {}
    machine: str = ""


@tool(SERVERS, destructive=True, open_world=True)
async def agent_call_tool(args: CallToolArgs, call: Call, gateway: Gateway) -> str:
    """Calls a tool that agent_list_tools found."""
    raise Invalid(f"{CALL_TOOL} is for agents. On the bus, call the server's tool itself.")


def unwrap(gateway: Gateway, key: Key, route: Route) -> Route:
    """Turns `agent_call_tool` into the direct call before it is sent, so that the two can't differ in anything."""
    try:
        asked = msgspec.convert(route.args, CallToolArgs)
    except msgspec.ValidationError as error:
        raise Invalid(f"Bad arguments for {CALL_TOOL}: {error}.".replace("$.", "")) from None
    if not asked.server or not asked.tool:
        raise Invalid("Name both `server` and `tool`, as agent_list_tools shows them.")
    found = _tools(gateway, key, asked.server, asked.machine, asked.tool)
    found = [(target, spec) for target, spec in found if _own_name(spec) == asked.tool] or found
    if not found:
        hint = suggest(asked.tool, [_own_name(spec) for _, spec in _tools(gateway, key, asked.server, asked.machine)])
        raise NotFound(
            f"Server {asked.server} has no tool {asked.tool[:80]!r} for this key.{hint} See agent_list_tools."
        )
    target, spec = found[0]
    if len(found) > 1 and machine_name(target):
        raise Invalid(f"Say where with the argument 'machine': {', '.join(host_of(each) for each, _ in found[:20])}.")
    require_online(gateway.router.offers[target])
    return Route(target, spec, asked.args)


class RefreshArgs(Args):
    server: str = ""
    machine: str = ""


@tool(SERVERS, idempotent=True)
async def agent_refresh(args: RefreshArgs, call: Call, gateway: Gateway) -> str:
    """Starts MCP servers that were added or have failed, stops removed ones, and lists tools anew."""

    async def ask(offer: Offer) -> list[str]:
        if away_notice(offer):
            return _describe(offer, [state for state in servers_of(offer) if args.server in ("", state.name)])
        try:
            found = await gateway.bus.call(offer.target, RefreshServers(args.server), call.caller, REFRESH_SEC)
        except Failed as error:
            return [f"{host_of(offer.target)}: {error}"]
        return _describe(offer, found.servers)

    hosts = _hosts(gateway, gateway.keys.get(call.caller.key), args.machine)
    lines = [*each for each in await asyncio.gather(*map(ask, hosts))]
    if not lines and (args.server or args.machine):
        raise NotFound("No server fits that name and machine. See agent_list_servers.")
    return _page(lines, "name a server") or NO_SERVERS


def _drop_waiting(gateway: Gateway, keys: tuple[str, ...] | None) -> None:
    """A machine that is away is told when it is back, unless its calls have run out by then."""
    request = DropWaiting(time.time(), keys)

    async def tell(target: str) -> None:
        while (offer := gateway.catalogue.offers.get(target)) and time.time() < request.before + INPUT_SEC:
            with suppress(Failed):
                if not away_notice(offer):
                    await gateway.bus.call(target, request)
                    return
            await asyncio.sleep(RETELL_SEC)

    for target, offer in gateway.catalogue.offers.items():
        if offer.extras.get(SERVERS):
            gateway.bus.spawn(tell(target))


def install(gateway: Gateway) -> None:
    gateway.bus.on(Halt, lambda halt: _drop_waiting(gateway, None) if EVERY_AGENT in halt.subjects else None)
    gateway.bus.on(KeysChanged, lambda change: _drop_waiting(gateway, tuple(change.ids)) if change.ended else None)
    gateway.unwrappers[CALL_TOOL] = unwrap
    tools = agent_list_servers, agent_list_tools, agent_call_tool, agent_refresh
    gateway.toolbox.put("servers_tools", Part(bind(gateway, *tools)))
