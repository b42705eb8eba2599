"""Puts a machine together from its parts, and serves it."""

import platform
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

import services.machine
from bus_schema.base import Caller
from services.machine.context import Machine
from services.machine.journal import Journal
from services.machine.link import Link
from services.toolkit import Part
from services.toolkit.plugins import modules_in

PARTS = modules_in(services.machine, "*/part.py")


@asynccontextmanager
async def assembled(machine: Machine) -> AsyncIterator[Link]:
    with closing(Journal(machine.home / "journal.db")) as journal:
        async with machine.cleanup:
            try:
                _put_system(machine)
                machine.settings.on_change(lambda: _put_system(machine))
                for part in PARTS:
                    await part.install(machine)
                yield Link(machine, journal)
            finally:
                await machine.tasks.close()


def _put_system(machine: Machine) -> None:
    system = f"{platform.system()} {platform.machine()}"

    async def describe(caller: Caller) -> str:
        return f"OS: {system}"

    problem = machine.settings.problem
    warnings = [f"The last good settings stay in force. {problem}"] if problem else []
    machine.toolbox.put("system", Part(facts={"os": system}, warnings=warnings, describe=describe))
