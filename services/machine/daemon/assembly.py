"""Puts a machine together from its parts, and serves it."""

import platform
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version

from bus_schema.base import Caller
from bus_schema.link import BUILT_IN
from services.lib.runtime.plugins import modules_in
from services.lib.tools import Part, Tool
from services.machine import tools
from services.machine.daemon.hub_connection import HubConnection
from services.machine.daemon.journal import Journal
from services.machine.tools.context import Machine

PARTS = modules_in(tools, "*/part.py")
BUILT_IN_GRANTS = {
    value.spec.name: value.spec.grant
    for module in (*PARTS, *modules_in(tools, "*/tools.py"))
    for value in vars(module).values()
    if isinstance(value, Tool) and value.spec.listed
}
VERSION = version("hawser-bridge")


@asynccontextmanager
async def assembled(machine: Machine) -> AsyncIterator[HubConnection]:
    # One home may hold both a bridge and a login to another.
    with closing(Journal(machine.home / ("journal-joined.db" if machine.joined else "journal.db"))) as journal:
        async with machine.cleanup, machine.tasks:
            _put_system(machine)
            machine.settings.on_change(lambda: _put_system(machine))
            machine.toolbox.put(BUILT_IN, Part(extra=BUILT_IN_GRANTS))
            connection = HubConnection(machine, journal)
            for part in PARTS:
                await part.install(machine)
            yield connection


def _put_system(machine: Machine) -> None:
    system = f"{platform.system()} {platform.machine()}"

    async def describe(caller: Caller) -> str:
        return f"OS: {system}" + (f"; Hawser {VERSION}" if machine.joined else "")

    problem = machine.settings.problem
    warnings = [f"The last good settings stay in force. {problem}"] if problem else []
    machine.toolbox.put("system", Part(facts={"os": system, "version": VERSION}, warnings=warnings, describe=describe))
