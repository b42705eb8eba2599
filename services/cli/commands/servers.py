"""List, import and restart the MCP servers behind the bridge.

`import` reads the `mcpServers` file of Claude Desktop, Claude Code, Cursor or VS Code into the config.
A running bridge starts them at once. Servers run unconfined, so import only what you trust.

example: hawser servers import ~/.cursor/mcp.json
"""

import argparse
import os
from pathlib import Path
from typing import Any

from services.cli.terminal.usage import add_action
lazy from bus_schema.mcp import PROXY, RefreshServers, ServerState, servers_of
lazy from bus_schema.streams import LOCAL, machine_name, machine_target
lazy from services.cli.client.catalogue import read_offers
lazy from services.cli.terminal.output import print_json, print_table
lazy from services.launcher.processes import running
lazy from services.lib.bus.owner import ask
lazy from services.lib.config.editing import edit_config
lazy from services.lib.config.home import config_path
lazy from services.lib.config.last_run import last_config_path
lazy from services.lib.config.layers import load
lazy from services.lib.runtime.text import visible
lazy from services.lib.tools import NotFound
lazy from services.lib.upstreams.importing import read_servers


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    listing = add_action(actions, "list", "show each server's state (the default)", "")
    importing = add_action(actions, "import", "add the servers of another program's file to the config", ".mcp.json")
    restart = add_action(actions, "restart", "stop a server and start it again", "blender")
    for action in (listing, importing, restart):
        action.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
    importing.add_argument("file", type=Path)
    importing.add_argument("--dry-run", action="store_true", help="say what would be added, and save nothing")
    restart.add_argument("name")
    restart.add_argument("--machine", default="local", help="the machine that it runs on")


def run(args: argparse.Namespace) -> int | None:
    return {"import": _import, "restart": _restart}.get(args.action, _list)(args)


def _list(args: argparse.Namespace) -> None:
    states = []
    for target, offer in sorted(read_offers().items(), key=lambda each: machine_name(each[0])):
        for state in servers_of(offer):
            if offer.presence and not offer.presence.online:
                state = ServerState(state.name, "not_started", "Its machine is away", state.runs)
            states.append((machine_name(target) or LOCAL, state))
    _show(states, args.json)


def _restart(args: argparse.Namespace) -> int:
    target = PROXY if args.machine == LOCAL else machine_target(args.machine)
    states = ask(target, RefreshServers(args.name, restart=True), 20).servers
    if not states:
        raise NotFound(f"There is no server {args.name!r} on {args.machine}. See `hawser servers`.")
    _show([(args.machine, state) for state in states], args.json)
    return int(states[0].state != "ready")


def _show(states: list[tuple[str, ServerState]], as_json: bool) -> None:
    fields = ("name", "state", "tools", "runs", "pid", "detail")
    if as_json:
        entries = [{"machine": machine} | {name: getattr(each, name) for name in fields} for machine, each in states]
        return print_json(entries)
    if not states:
        return print("No MCP servers yet. Add them under `servers:` in the config, or with `hawser servers import`.")
    rows = [(each.name, machine, each.state, each.tools, each.runs) for machine, each in states]
    print_table(("NAME", "MACHINE", "STATE", "TOOLS", "RUNS"), rows)
    for _, each in states:
        if each.detail:
            print(visible(f"\n{each.name}: {each.detail.replace('\n', '\n  ')}"))


def _import(args: argparse.Namespace) -> None:
    if running():  # It may have been started with `--config`.
        os.environ.setdefault("HAWSER_CONFIG", str(last_config_path()))
    found = read_servers(args.file.expanduser(), Path.cwd())
    taken = {server.name.lower() for server in load().servers}
    for each in found:
        if each.settings and each.name.lower() in taken:
            each.settings = None
            each.notes = ["the config has a server of that name"]
        taken.add(each.name.lower())
    added = [each.settings for each in found if each.settings]

    def change(document: Any) -> None:
        name = next((name for name in document if str(name).lower() == "servers"), "servers")
        document[name] = document.get(name) or []
        document[name].extend(added)

    if added and not args.dry_run:
        edit_config(change)
    if args.json:
        return print_json([{"name": each.name, "added": bool(each.settings), "notes": each.notes} for each in found])
    verb = "would add" if args.dry_run else "added"
    for each in found:
        print(visible("; ".join([f"{verb if each.settings else 'skipped'} {each.name}", *each.notes])))
    if added and not args.dry_run:
        warning = "These run unconfined, with all your rights."
        print(f"Saved in {config_path()}. {warning} `hawser servers` shows their state.")
