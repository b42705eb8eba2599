"""Runs commands for keys: what the shell tools and the declared tools share."""

import asyncio
import os
from contextlib import suppress
from functools import lru_cache

from bus_schema.shell import CommandResult
from services.lib.tools import Call, Invalid, NotStarted
from services.lib.tools.call import digest
from services.machine.fs import guarded
from services.machine.fs.path_rules import PathRules
from services.machine.fs.paths import is_among, real_path
from services.machine.sandbox.launch import Command, Launch
from services.machine.sandbox.layout import SandboxSpec
from services.machine.sandbox.pool import SandboxPool, probe
from services.machine.sandbox.private_folders import remove_unused
from services.machine.sandbox.projects import Projects
from services.machine.sandbox.ref_writes import RefWrites
from services.machine.tools.context import Machine
from services.machine.tools.shell.hints import hint
from services.machine.tools.shell.jobs import Jobs
from services.machine.tools.shell.repositories import Consents
from services.machine.undo.diff.summary import changed_files

MAX_ARGUMENT_BYTES = 128_000  # Linux takes no longer one.
CLEAN_UP_SEC = 60


class Commands:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._private = machine.home / "shell" / "private"
        self._real_private = real_path(str(self._private))
        self.jobs = Jobs(machine.home / "shell" / "output", machine.settings)
        self.every_root: tuple[str, ...] = ()
        self._pool = SandboxPool(machine.tasks, lambda: machine.settings.now.shell.private_max_mb)
        self._probes: dict[str, asyncio.Task[str]] = {}
        self._projects = Projects()
        self._approved: set[str] = set()
        self._ref_writes = RefWrites()
        self.consents = Consents(machine)
        machine.history.before_write = self._note_write
        self._find_roots()
        machine.settings.on_change(self._find_roots)
        machine.cleanup.callback(self._pool.close)
        machine.tasks.supervise(self._clean_up())
        machine.tasks.supervise(machine.checkpoints.keep_tidy())

    async def why_no_sandbox(self) -> str:
        """Returns "" where a sandbox is in force."""
        choice = self._machine.settings.now.shell.sandbox
        if choice == "none":
            return "shell.sandbox is none"
        if choice not in self._probes:
            self._probes = {choice: self._machine.tasks.spawn(probe(self._profile))}
        probing = self._probes[choice]
        return probing.result() if probing.done() else await asyncio.shield(probing)

    async def run(self, command: Command, call: Call) -> CommandResult:
        """The result's `folder` is the one that the command says it ended in."""
        job = self.jobs.begin(call, command.takes_input)
        try:
            stdin = job.input.reader if job.input else None
            launch = Launch(command.argv, command.folder, job.output.add, stdin, command.variables)
            async with self._machine.checkpoints.around(call, command.path_rules, command.only_reads) as run:
                launch.writes = run.writes
                running = self._pool.run(await self._spec(command, call) if command.confined else None, launch)
                status = await job.wait_for(launch, running, command.timeout_sec)
            result = job.result(launch, status)
        except OSError as error:
            raise NotStarted(f"This machine can't start a command now ({error.strerror}). Try again.") from None
        finally:
            if self.jobs.end(job):
                self._machine.tasks.spawn(self.jobs.prune())
        result.folder = status.folder.removesuffix("\n").encode(errors="replace").decode() or command.folder
        result.sandbox = "unconfined"
        if command.confined:
            result.sandbox = "network" if command.network else "confined"
        printed = result.stderr + (result.stdout if result.exit_code else "")
        if printed and (why := hint(printed, command)):
            result.notes.append(why)
        if run.steps:
            result.changed, note = changed_files(run.steps, command.path_rules)
            result.notes += filter(None, [note])
        return result

    def own_tmp(self, key: str) -> str:
        """Returns the real path of what the key's commands have for /tmp, or "" where they have the machine's."""
        probing = self._probes.get(self._machine.settings.now.shell.sandbox)
        is_sandboxed = probing and probing.done() and not probing.result()
        return f"{self._real_private}/{_private_name(key, False)}/tmp" if is_sandboxed else ""

    @property
    def _profile(self) -> str:
        choice = self._machine.settings.now.shell.sandbox
        return "" if choice == "auto" else choice

    def _note_write(self, path: str) -> None:
        """A file tool has asked the owner, so what it makes must not be taken for a command's."""
        self._ref_writes.note(path)
        if guarded.asks_to_write(path):
            self._approved.add(path)

    def _find_roots(self) -> None:
        roots = self._machine.settings.now.files.roots
        before = self.every_root
        self.every_root = tuple(real_path(os.path.abspath(os.path.expanduser(root))) for root in roots)
        for root in before:
            if not is_among(root, self.every_root):
                self._pool.stop_reaching(root)

    async def _spec(self, command: Command, call: Call) -> SandboxSpec:
        shell = self._machine.settings.now.shell
        name = _private_name(call.caller.key, command.declared)
        needs = await self._projects.prepare(command, self._private / name)
        reach = command.path_rules, command.network, self._private / name, self.every_root
        git = self.consents.allowed(call.caller.key), self._ref_writes
        return SandboxSpec(*reach, shell.read, shell.env, needs, self._profile, self._approved, *git)

    async def _clean_up(self) -> None:
        while True:
            await asyncio.sleep(CLEAN_UP_SEC)
            self._pool.close_idle()
            with suppress(OSError):
                await self.jobs.prune()
                await asyncio.to_thread(remove_unused, self._private, self._pool.in_use())


@lru_cache(maxsize=1024)
def _private_name(key: str, declared: bool) -> str:
    return digest(key, declared)[:16]


def start_folder(path_rules: PathRules) -> str:
    sees_files = path_rules.may_read or path_rules.may_write
    return path_rules.roots[0] if path_rules.roots and sees_files else os.path.abspath(os.sep)


def check_argument(text: str, name: str) -> None:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise Invalid(f"{name} is not valid Unicode. Send it without the lone surrogate.") from None
    if "\0" in text:
        raise Invalid(f"{name} holds a NUL character, which no program can be given. Leave it out.")
    if size > MAX_ARGUMENT_BYTES:
        raise Invalid(f"{name} is over {MAX_ARGUMENT_BYTES} bytes. Put the long text in a file with write_file.")
