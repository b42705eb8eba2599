"""Offers the file tools that the settings allow, and serves the owner's undo."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

from bus_schema.base import OWNER, Caller
from bus_schema.files import ChangeList, ListChanges, PreviewUndo, Undo, Undone, UndoSelected
from services.lib.tools import Call, Part, Refused, Tool, bind
from services.machine.fs.path_rules import PathRules
from services.machine.tools.context import Machine
from services.machine.tools.files import tools
from services.machine.tools.files.searching import ripgrep
from services.machine.undo.revert import undo
from services.machine.undo.selection import list_changes

MAX_THREADS = 128
"""With Python's default of six on two cores, six long searches would hold up every listing."""
_ACCESS = {(True, True): "read-write", (True, False): "read-only", (False, True): "write-only"}


def describe_access(path_rules: PathRules) -> str:
    access = _ACCESS.get((path_rules.may_read, path_rules.may_write))
    if not access:
        return ""
    line = f"Roots ({access}; relative paths start at the first): {', '.join(path_rules.roots) or 'none'}."
    if path_rules.everywhere:
        line += " Paths outside them are open too."
    for word, globs in (("readable", path_rules.read_allow), ("writable", path_rules.write_allow)):
        if globs and not path_rules.key_roots:
            paths = (os.path.join(each.base, each.pattern).rstrip(os.sep) for each in globs)
            line += f" Also {word}: {', '.join(paths)}."
    line += "" if path_rules.allow_sensitive else " Secrets such as .env are masked."
    line += " Refused: credential stores"
    line += ", writing git hooks or config. Changes can be undone." if path_rules.may_write else "."
    guides = ", ".join(filter(os.path.isfile, (os.path.join(root, "AGENTS.md") for root in path_rules.roots)))
    return f"{line}\nRead first: {guides}" if guides and path_rules.may_read else line


async def install(machine: Machine) -> None:
    async def describe(caller: Caller) -> str:
        return describe_access(machine.path_rules(caller))

    def offer() -> None:
        files = machine.settings.now.files
        path_rules = machine.path_rules(OWNER)
        offered: list[Tool[Machine]] = []
        warnings = []
        if path_rules.may_read:
            offered += [tools.list_files, tools.read_file, tools.file_info]
            if ripgrep():
                offered.append(tools.search_files)
            warnings += [f"The root {root} is not a folder." for root in path_rules.roots if not os.path.isdir(root)]
            warnings += [f"The root {root} is protected." for root in path_rules.roots if path_rules.is_protected(root)]
            if files.allow_sensitive:
                warnings.append("Agents can read secrets such as .env (files.allow_sensitive).")
        if path_rules.may_write:
            offered += [tools.write_file, tools.edit_file, tools.move_path, tools.delete_file, tools.undo_change]
        facts = {"roots": "everywhere" if machine.yolo else ", ".join(path_rules.roots), "access": files.access}
        machine.toolbox.put("files", Part(bind(machine, *offered), facts, warnings, describe=describe))

    async def undo_for_owner(request: Undo, call: Call) -> Undone:
        if machine.joined and machine.settings.now.files.access != "read-write":
            raise Refused("This machine's files can't be written now. Set files.access there to read-write.")
        return await tools.change(machine, call, "A file to put back", lambda changer: undo(changer, request))

    async def list_for_owner(request: ListChanges, call: Call) -> ChangeList:
        return await machine.history.run(lambda: list_changes(machine.history.store, request))

    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(MAX_THREADS))
    offer()
    machine.settings.on_change(offer)
    for kind in (Undo, UndoSelected, PreviewUndo):
        machine.toolbox.on(kind, undo_for_owner)
    machine.toolbox.on(ListChanges, list_for_owner)
