"""Offers each entry of `tools:` as a tool, and follows the file."""

import os
import shlex
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from bus_schema.catalogue import ToolSpec
from bus_schema.shell import CommandResult
from services.lib.config.declared import DeclaredTool
from services.lib.tools import Call, NotFound, Part
from services.machine.fs.paths import absolute
from services.machine.sandbox.environment import search_path
from services.machine.sandbox.launch import Command
from services.machine.sandbox.platforms import find_bash
from services.machine.tools.context import Machine
from services.machine.tools.declared.values import schema_of, values_for
from services.machine.tools.shell.commands import Commands, start_folder


async def install(machine: Machine) -> None:
    machine.settings.on_change(lambda: _offer(machine))
    _offer(machine)


def _offer(machine: Machine) -> None:
    declared = machine.settings.now.tools
    specs = [
        ToolSpec(
            each.name,
            each.description or each.name,
            schema_of(each),
            "tools",
            destructive=True,
            open_world=each.network or each.unconfined,
        )
        for each in declared
    ]
    names = Counter(each.name for each in declared)
    warnings = [f"Only the first declared tool named {name} is served." for name in names if names[name] > 1]
    if unconfined := [each.name for each in declared if each.unconfined]:
        warnings.append(f"These declared tools run outside the sandbox: {', '.join(unconfined)}.")
    part = Part(facts={"declared": ", ".join(names)} if names else {}, warnings=warnings)
    part.tools = [(spec, partial(_run, machine, each)) for spec, each in zip(specs, declared, strict=True)]
    machine.toolbox.put("declared", part)


async def _run(machine: Machine, declared: DeclaredTool, args: dict[str, Any], call: Call) -> CommandResult:
    commands = machine.shared(Commands)
    # The owner wrote the command, so it has the roots even where its key has no file grant.
    path_rules = machine.path_rules(msgspec.structs.replace(call.caller, grants=("read", "write")))
    path_rules = path_rules if path_rules.may_read else replace(path_rules, may_read=True, may_write=True)
    folder = os.path.normpath(absolute(declared.cwd or ".", start_folder(path_rules)))
    values = values_for(declared, args, path_rules, folder)
    if not (bash := find_bash(search_path(commands.every_root))):
        raise NotFound("Declared tools need bash, which this machine lacks. Ask the owner to install it.")
    lacking, settings = await commands.why_no_sandbox(), machine.settings.now.shell
    unexpected = lacking and settings.sandbox != "none" and not declared.unconfined
    if unexpected or call.asks_for("command"):
        reason = f"It would run unconfined: {lacking}." if unexpected else "You approve every command."
        given = (f"{each.name} = {shlex.quote(value)}" for each, value in zip(declared.parameters, values, strict=True))
        call.require_approval(reason, "\n".join([declared.command, *given]), f"tool {declared.name}")
    argv = [bash, "--noprofile", "--norc", "-c", declared.template().script, declared.name, *values]
    confined, network = not (lacking or declared.unconfined), declared.network or settings.network
    return await commands.run(
        Command(argv, folder, path_rules, declared.timeout_sec, confined, network, declared=True), call
    )
