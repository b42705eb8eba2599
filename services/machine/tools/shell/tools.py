"""`local_shell` and `run_powershell`: from the policy's verdict to where the command runs."""

import os
from pathlib import Path
from typing import Annotated

from bus_schema.shell import CommandResult
from services.lib.tools import Args, Call, Invalid, NotFound, Refused, about, tool
from services.machine.fs.path_rules import PathRules
from services.machine.fs.paths import absolute
from services.machine.fs.view import ShellPlace
from services.machine.policy import ShellKind, judge
from services.machine.sandbox.environment import search_path
from services.machine.sandbox.launch import Command
from services.machine.sandbox.private_folders import TMP_NAMES
from services.machine.tools.context import Machine
from services.machine.tools.shell.commands import Commands, check_argument, start_folder
from services.machine.tools.shell.folders import Folders
from services.machine.tools.shell.jobs import NoFolder
from services.machine.tools.shell.own_work import discards_only_own_work
from services.machine.tools.shell.shells import invocation

TIMEOUT_SEC = 600
BACKGROUND_TIMEOUT_SEC = 86400


class Shell:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.commands = machine.shared(Commands)
        self.folders = Folders(machine.home / "shell" / "folders.json")
        self.programs: dict[ShellKind, str] = {}
        machine.views.shell_of = self.place_of

    def place_of(self, key: str, path_rules: PathRules) -> ShellPlace | None:
        if not self.machine.settings.now.shell.enabled:
            return None
        tmp = self.commands.own_tmp(key)
        return ShellPlace(self.folders.get(key, start_folder(path_rules)), tmp, TMP_NAMES if tmp else ())


class RunCommand(Args):
    command: str
    cwd: Annotated[str, about("Relative to the root")] = ""
    timeout_sec: Annotated[float, about("Default 600", gt=0, le=604800)] | None = None
    background: Annotated[bool, about("Job id at once; use for servers")] = False
    network: Annotated[bool, about("For installs, fetches; asks the owner")] = False
    unconfined: Annotated[bool, about("No sandbox; asks the owner")] = False
    request_id: Annotated[str, about("A retry with the same id runs once")] = ""


@tool("shell", destructive=True, open_world=True)
async def local_shell(args: RunCommand, call: Call, shell: Shell) -> CommandResult:
    """Runs a bash command; get_status gives the rules. The folder persists between calls; variables don't."""
    return await _run("bash", args, call, shell)


@tool("shell", destructive=True, open_world=True)
async def run_powershell(args: RunCommand, call: Call, shell: Shell) -> CommandResult:
    """Runs a PowerShell command, as local_shell does bash."""
    return await _run("powershell", args, call, shell)


async def _run(kind: ShellKind, args: RunCommand, call: Call, shell: Shell) -> CommandResult:
    check_argument(args.command, "The command")
    if not args.command.strip():
        raise Invalid("The command is empty. Send one, such as 'ls'.")
    machine = shell.machine
    sandboxed = not await shell.commands.why_no_sandbox()
    settings = machine.settings.now.shell
    path_rules = machine.path_rules(call.caller)
    start = start_folder(path_rules)
    remembered = shell.folders.get(call.caller.key, start)
    folder = os.path.normpath(absolute(args.cwd, start)) if args.cwd else remembered

    verdict = await judge(args.command, kind, settings, sandboxed=sandboxed, cwd=Path(folder))
    if verdict.verdict == "deny":
        raise Refused(verdict.reason)
    by_rule = verdict.unconfined or verdict.ssh_argv is not None
    confined = sandboxed and not (by_rule or args.unconfined)
    leaves_sandbox = sandboxed and args.unconfined and not by_rule
    online = confined and args.network and not settings.network
    if leaves_sandbox:
        _check_may_leave_sandbox(machine, path_rules)
    if confined:
        shell.commands.consents.ask_at_first_use(args.command, folder, path_rules, call)
    only_reads = confined and verdict.only_reads
    may_destroy = path_rules.may_write and verdict.ssh_argv is None and not only_reads
    why_not_undoable = await machine.checkpoints.why_not_undoable(path_rules, args.command) if may_destroy else ""
    asks = verdict.verdict == "ask"
    if asks and confined and kind == "bash" and settings.mode == "auto":
        asks = not await discards_only_own_work(machine, call.caller, args.command, folder)
    reasons = {
        verdict.reason: asks,
        "It runs outside the sandbox, with all that you can reach.": leaves_sandbox,
        "It may use the network. Its files stay confined.": online,
        f"{why_not_undoable}.": bool(why_not_undoable),
        "You approve every command.": call.asks_for("command"),
    }
    if why := [reason for reason, holds in reasons.items() if holds]:
        way = "unconfined: " if leaves_sandbox else ""
        way += "network: " if online else ""
        call.require_approval(" ".join([*why, f"Folder: {folder}"]), args.command, way + verdict.kind)

    argv, variables = invocation(kind, shell.programs[kind], args.command)
    if by_rule:  # The rule names the owner's program, not one of that name in the project.
        argv = list(verdict.ssh_argv or argv)
        variables["PATH"] = search_path(shell.commands.every_root)
    timeout_sec = args.timeout_sec or (BACKGROUND_TIMEOUT_SEC if args.background else TIMEOUT_SEC)
    network = args.network or settings.network
    command = Command(argv, folder, path_rules, timeout_sec, confined, network, args.background, variables=variables)
    command.only_reads = only_reads
    try:
        result = await shell.commands.run(command, call)
    except NoFolder as error:
        if folder != remembered or folder == start:
            raise
        shell.folders.set(call.caller.key, start, start)
        raise NotFound(f"{error} Without cwd, the next command starts in {start}.") from None
    ended_in = os.path.normpath(result.folder)
    if not args.background and ended_in != remembered and os.path.isabs(ended_in):
        shell.folders.set(call.caller.key, start, ended_in)
        result.notes.insert(0, f"now in {ended_in}")
    return result


def _check_may_leave_sandbox(machine: Machine, path_rules: PathRules) -> None:
    if machine.joined and not machine.settings.now.shell.allow_unconfined:
        raise Refused(
            "This machine lets no command leave its sandbox, approved or not. Send it without unconfined, "
            "or ask the owner to set shell.allow_unconfined in that machine's own config."
        )
    if not path_rules.may_write:
        raise Refused("This key may not write here, so it can't leave the sandbox. Send it without unconfined.")
