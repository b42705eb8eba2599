"""Offers the shell tools, and tells the owner and each agent how commands run here."""

from bus_schema.base import Caller
from bus_schema.calls import ReadOutput, SendInput
from services.lib.config.settings import Shell as ShellSettings
from services.lib.tools import Part, bind
from services.machine.fs.git_layout import awaiting_consent, consent_notice
from services.machine.policy import describe_rules
from services.machine.sandbox.environment import search_path
from services.machine.sandbox.platforms import SANDBOX
from services.machine.tools.context import Machine
from services.machine.tools.shell.commands import start_folder
from services.machine.tools.shell.shells import find_shells
from services.machine.tools.shell.tools import Shell, local_shell, run_powershell


async def install(machine: Machine) -> None:
    shell = Shell(machine)
    machine.toolbox.on(ReadOutput, shell.commands.jobs.read_output)
    machine.toolbox.on(SendInput, shell.commands.jobs.send_input)
    machine.settings.on_change(lambda: machine.tasks.spawn(_offer(shell)))
    await _offer(shell)


async def _offer(shell: Shell) -> None:
    machine = shell.machine
    no_sandbox = await shell.commands.why_no_sandbox() if machine.settings.now.shell.enabled else ""
    settings = machine.settings.now.shell
    if not settings.enabled:
        machine.toolbox.put("shell", Part(facts={"shell": "off"}))
        return
    shell.programs = find_shells(search_path(shell.commands.every_root))
    facts = {"shell": ", ".join(shell.programs) or "none found", "mode": settings.mode}
    facts["sandbox"] = "none" if no_sandbox else SANDBOX

    async def describe(caller: Caller) -> str:
        if "shell" not in caller.grants:
            return ""
        path_rules = machine.path_rules(caller)
        folder = shell.folders.get(caller.key, start_folder(path_rules))
        sandbox = "none"
        if not no_sandbox:
            reading = "only read" if path_rules.may_read else "don't see"
            files = "read and write" if path_rules.may_write else reading
            network = "has the network" if settings.network else "no network unless network: true"
            sandbox = f"{SANDBOX}; commands {files} the roots, secrets are hidden, $TMPDIR is private, {network}"
        rules = describe_rules(settings, sandboxed=not no_sandbox)
        return f"Shell: {facts['shell']}, now in {folder}\nSandbox: {sandbox}\n{rules}"

    tools = [local_shell if kind == "bash" else run_powershell for kind in shell.programs]
    waiting = [] if no_sandbox else awaiting_consent(shell.commands.every_root, settings.repositories)
    warnings = _warnings(settings, no_sandbox) + [consent_notice(each, asks=not machine.joined) for each in waiting]
    machine.toolbox.put("shell", Part(bind(shell, *tools), facts, warnings, describe=describe))


def _warnings(settings: ShellSettings, no_sandbox: str) -> list[str]:
    if no_sandbox:
        how = "ask you first, and then run" if settings.mode in ("auto", "ask") and not settings.allow else "run"
        return [f"There is no sandbox: {no_sandbox}. Commands {how} unconfined, with all that you can reach."]
    warnings = {
        f"These commands run outside the sandbox: {', '.join(settings.unconfined)}.": settings.unconfined,
        f"ssh runs outside the sandbox, with your keys, to: {', '.join(settings.ssh_hosts)}.": settings.ssh_hosts,
        "Commands may use the network unasked.": settings.network,
        f"Commands are confined only by your own profile, {settings.sandbox}.": settings.sandbox != "auto",
    }
    return [warning for warning, holds in warnings.items() if holds]
