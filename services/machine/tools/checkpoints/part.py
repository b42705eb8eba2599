"""Measures the roots at the start, so that `up` can say which are too large to keep."""

import asyncio

from services.machine.tools.context import Machine

START_WAIT_SEC = 0.3


async def install(machine: Machine) -> None:
    checkpoints = machine.checkpoints
    machine.settings.on_change(lambda: machine.tasks.spawn(checkpoints.follow_settings()))
    await asyncio.wait([machine.tasks.spawn(checkpoints.follow_settings())], timeout=START_WAIT_SEC)
