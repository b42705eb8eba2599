"""Offers the file tools that the settings allow, and serves the owner's undo."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

from bus_schema.base import OWNER, Caller
from bus_schema.files import ChangeList, ListChanges, Undo, Undone
from services.lib.tools import Call, Part, Refused, Tool, bind
from services.machine.fs.path_rules import PathRules
from services.machine.tools.context import Machine
from services.machine.tools.files import tools
from services.machine.tools.files.searching import ripgrep
from services.machine.undo.revert import list_changes, undo

MAX_THREADS = 128
"""With Python's default of six on two cores, six long searches would hold up every listing."""


def describe_reach(path_rules: PathRules) -> str:
    if not (path_rules.may_read or path_rules.may_write):
        return ""
    access = (
        "read-write"
        if path_rules.may_read and path_rules.may_write
        else "read-only"
        if path_rules.may_read
        else "write-only"
    )
    line = f"Roots ({access}; relative paths start at the first): {', '.join(path_rules.roots) or 'none'}."
    line += " Paths outside them are open too." * path_rules.everywhere
    for word, globs in (("readable", path_rules.read_allow), ("writable", path_rules.write_allow)):
        if globs and not path_rules.key_roots:
            line += (
                f" Also {word}: {', '.join(os.path.join(each.base, each.pattern).rstrip(os.sep) for each in globs)}."
            )
    line += " Refused: credential stores" + ", secrets such as .env" * (not path_rules.allow_sensitive)
    line += ", writing git hooks or config. Changes can be undone." if path_rules.may_write else "."
    guides = [path for root in path_rules.roots if os.path.isfile(path := os.path.join(root, "AGENTS.md"))]
    return line + (f"\nRead first: {', '.join(guides)}" if guides and path_rules.may_read else "")


async def install(machine: Machine) -> None:
    async def describe(caller: Caller) -> str:
        return describe_reach(machine.path_rules(caller))

    def offer() -> None:
        files, path_rules = machine.settings.now.files, machine.path_rules(OWNER)
        offered: list[Tool[Machine]] = []
        if path_rules.may_read:
            offered += [tools.list_files, tools.read_file, tools.file_info, *[tools.search_files] * bool(ripgrep())]
        if path_rules.may_write:
            offered += [tools.write_file, tools.edit_file, tools.move_path, tools.delete_file, tools.undo_change]
        warnings = []
        if path_rules.may_read:
            warnings += [f"The root {root} is not a folder." for root in path_rules.roots if not os.path.isdir(root)]
            warnings += [f"The root {root} is protected." for root in path_rules.roots if path_rules.is_protected(root)]
            warnings += ["Agents can read secrets such as .env (files.allow_sensitive)."] * files.allow_sensitive
        facts = {"roots": "everywhere" if machine.yolo else ", ".join(path_rules.roots), "access": files.access}
        machine.toolbox.put("files", Part(bind(machine, *offered), facts, warnings, describe=describe))

    async def undo_for_owner(request: Undo, call: Call) -> Undone:
        if machine.joined and machine.settings.now.files.access != "read-write":
            raise Refused("This machine's files can't be written now. Set files.access there to read-write.")
        return await tools.changing(machine, call, "A file to put back", lambda changer: undo(changer, request))

    async def list_for_owner(request: ListChanges, call: Call) -> ChangeList:
        history = machine.history
        return await history.run(lambda: list_changes(history.store, request))

    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(MAX_THREADS))
    offer()
    machine.settings.on_change(offer)
    machine.toolbox.on(Undo, undo_for_owner)
    machine.toolbox.on(ListChanges, list_for_owner)
