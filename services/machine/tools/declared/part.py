"""Offers each entry of `tools:` as a tool, and follows the file."""

import os
import shlex
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from bus_schema.shell import CommandResult
from services.lib.config.declared import DeclaredTool
from services.lib.tools import Call, NotFound, Part
from services.machine.fs.paths import absolute
from services.machine.sandbox.environment import search_path
from services.machine.sandbox.launch import Command
from services.machine.sandbox.platforms import find_bash
from services.machine.tools.context import Machine
from services.machine.tools.declared.values import spec_of, values_for
from services.machine.tools.shell.commands import Commands, start_folder


async def install(machine: Machine) -> None:
    machine.settings.on_change(lambda: _offer(machine))
    _offer(machine)


def _offer(machine: Machine) -> None:
    declared = machine.settings.now.tools
    names = Counter(each.name for each in declared)
    warnings = [f"Only the first declared tool named {name} is served." for name in names if names[name] > 1]
    if unconfined := [each.name for each in declared if each.unconfined]:
        warnings.append(f"These declared tools run outside the sandbox: {', '.join(unconfined)}.")
    part = Part(facts={"declared": ", ".join(names)} if names else {}, warnings=warnings)
    part.tools = [(spec_of(each), partial(_run, machine, each)) for each in declared]
    machine.toolbox.put("declared", part)


async def _run(machine: Machine, declared: DeclaredTool, args: dict[str, Any], call: Call) -> CommandResult:
    commands = machine.shared(Commands)
    # The owner wrote the command, so it has the roots even where its key has no file grant.
    path_rules = machine.path_rules(msgspec.structs.replace(call.caller, grants=("read", "write")))
    path_rules = path_rules if path_rules.may_read else replace(path_rules, may_read=True, may_write=True)
    folder = os.path.normpath(absolute(declared.cwd or ".", start_folder(path_rules)))
    values = values_for(declared, args, path_rules, folder)
    bash = find_bash(search_path(commands.every_root))
    if not bash:
        raise NotFound("Declared tools need bash, which this machine lacks. Ask the owner to install it.")
    no_sandbox = await commands.why_no_sandbox()
    settings = machine.settings.now.shell
    unexpected = no_sandbox and settings.sandbox != "none" and not declared.unconfined
    if unexpected or call.asks_for("command"):
        reason = f"It would run unconfined: {no_sandbox}." if unexpected else "You approve every command."
        given = (f"{each.name} = {shlex.quote(value)}" for each, value in zip(declared.parameters, values, strict=True))
        call.require_approval(reason, "\n".join([declared.command, *given]), f"tool {declared.name}")
    argv = [bash, "--noprofile", "--norc", "-c", declared.template().script, declared.name, *values]
    confined = not (no_sandbox or declared.unconfined)
    network = declared.network or settings.network
    command = Command(argv, folder, path_rules, declared.timeout_sec, confined, network, declared=True)
    return await commands.run(command, call)
