"""List, import and restart the MCP servers behind the bridge.

`import` reads the `mcpServers` file of Claude Desktop, Claude Code, Cursor or VS Code into the config.
A running bridge starts them at once. Servers run unconfined, so import only what you trust.

example: hawser servers import ~/.cursor/mcp.json
"""

import argparse
import os
from pathlib import Path
from typing import Any


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    actions = parser.add_subparsers(dest="action", metavar="ACTION")

    def add(name: str, summary: str, example: str) -> argparse.ArgumentParser:
        action = actions.add_parser(
            name, help=summary, description=summary, epilog=f"example: hawser servers {example}"
        )
        action.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
        return action

    add("list", "show each server's state (the default)", "list")
    importing = add("import", "add the servers of another program's file to the config", "import .mcp.json")
    importing.add_argument("file", type=Path)
    importing.add_argument("--dry-run", action="store_true", help="say what would be added, and save nothing")
    restart = add("restart", "stop a server and start it again", "restart blender")
    restart.add_argument("name")
    restart.add_argument("--machine", default="local", help="the machine that it runs on")


def run(args: argparse.Namespace) -> int:
    return {"import": _import, "restart": _restart}.get(args.action, _list)(args)


def _list(args: argparse.Namespace) -> int:
    import asyncio

    from bus_schema.mcp import ServerState, servers_of
    from bus_schema.streams import LOCAL, machine_name
    from services.lib.bus import Catalogue
    from services.lib.bus.owner import owner_bus

    async def states() -> list[tuple[str, ServerState]]:
        async with owner_bus() as bus:
            offers = (await Catalogue(bus).open()).offers
        return [
            (machine_name(target) or LOCAL, state)
            if not offer.presence or offer.presence.online
            else (machine_name(target), ServerState(state.name, "not_started", "Its machine is away", state.runs))
            for target, offer in sorted(offers.items(), key=lambda each: machine_name(each[0]))
            for state in servers_of(offer)
        ]

    _show(asyncio.run(states()), args.json)
    return 0


def _restart(args: argparse.Namespace) -> int:
    from bus_schema.mcp import PROXY, RefreshServers
    from bus_schema.streams import LOCAL, machine_target
    from services.lib.bus.owner import ask
    from services.lib.tools import NotFound

    target = PROXY if args.machine == LOCAL else machine_target(args.machine)
    if not (states := ask(target, RefreshServers(args.name, restart=True), 20).servers):
        raise NotFound(f"There is no server {args.name!r} on {args.machine}. See `hawser servers`.")
    _show([(args.machine, state) for state in states], args.json)
    return int(states[0].state != "ready")


def _show(states: list[tuple[str, Any]], as_json: bool) -> None:
    from services.cli.terminal.output import print_json, print_table
    from services.lib.runtime.text import visible

    fields = ("name", "state", "tools", "runs", "pid", "detail")
    if as_json:
        return print_json(
            [{"machine": place} | {name: getattr(each, name) for name in fields} for place, each in states]
        )
    if not states:
        return print("No MCP servers yet. Add them under `servers:` in the config, or with `hawser servers import`.")
    rows = [(each.name, place, each.state, each.tools, each.runs) for place, each in states]
    print_table(("NAME", "MACHINE", "STATE", "TOOLS", "RUNS"), rows)
    for _, each in states:
        if each.detail:
            print(visible(f"\n{each.name}: {each.detail}".replace("\n", "\n  ").replace("\n  ", "\n", 1)))


def _import(args: argparse.Namespace) -> int:
    from services.cli.terminal.output import print_json
    from services.launcher.processes import running
    from services.lib.config.editing import edit_config
    from services.lib.config.home import config_path
    from services.lib.config.last_run import last_config_path
    from services.lib.config.layers import load
    from services.lib.runtime.text import visible
    from services.lib.upstreams.importing import read_servers

    if running():  # It may have been started with `--config`.
        os.environ.setdefault("HAWSER_CONFIG", str(last_config_path()))
    found = read_servers(args.file.expanduser(), Path.cwd())
    taken = {server.name.lower() for server in load().servers}
    for each in found:
        if each.settings and each.name.lower() in taken:
            each.settings, each.notes = None, ["the config has a server of that name"]
        taken.add(each.name.lower())
    added = [each.settings for each in found if each.settings]

    def change(document: Any) -> None:
        name = next((name for name in document if str(name).lower() == "servers"), "servers")
        document[name] = document.get(name) or []
        document[name].extend(added)

    if added and not args.dry_run:
        edit_config(change)
    if args.json:
        print_json([{"name": each.name, "added": bool(each.settings), "notes": each.notes} for each in found])
        return 0
    for each in found:
        verb = "skipped" if not each.settings else "would add" if args.dry_run else "added"
        print(visible("; ".join([f"{verb} {each.name}", *each.notes])))
    if added and not args.dry_run:
        print(
            f"Saved in {config_path()}. These run unconfined, with all your rights. `hawser servers` shows their state."
        )
    return 0
