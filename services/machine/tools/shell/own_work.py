"""Lets a deletion run unasked when the owner has nothing to lose by it."""

import asyncio

from bus_schema.base import Caller
from services.machine.fs.view import View
from services.machine.policy.losses import losses_of
from services.machine.tools.context import Machine
from services.machine.undo.authorship import is_own_work


async def discards_only_own_work(machine: Machine, caller: Caller, line: str, folder: str) -> bool:
    """It judges a bash line that will run in the sandbox."""
    view = machine.view(caller)
    if not isinstance(view, View) or not view.may_read:  # The answer tells which files exist.
        return False
    losses = await asyncio.to_thread(losses_of, line, view, folder)
    if not losses:
        return losses is not None
    try:
        return await machine.history.run(lambda: is_own_work(machine.history.store, caller.key, losses))
    except OSError:
        return False
