import asyncio
import threading
from contextlib import suppress

import pytest
import uvloop

from services.lib.bus import serve_toolbox
from services.lib.tools import Args, Call, Part, Toolbox, bind, tool
from tests.support.system import wait_until


class Errand(Args):
    name: str
    ask: str = ""
    hold: bool = False
    background: bool = False
    request_id: str = ""


class Errands:
    """A worker of the test's own, which tells what ran and lets a call last until it is released."""

    def __init__(self):
        self.ran, self.stopped, self.released = [], [], set()


@tool("write")
async def errand(args: Errand, call: Call, state: Errands) -> str:
    """Runs an errand."""
    if args.ask:
        call.require_approval("it is risky", f"run {args.name}", kind=args.ask)
    state.ran.append(args.name)
    try:
        while args.hold and args.name not in state.released:
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        state.stopped.append(args.name)
        raise
    return f"ran {args.name}"


@pytest.fixture(scope="module")
def errands(bridge):
    state, done = Errands(), threading.Event()

    async def serve():
        toolbox = Toolbox()
        toolbox.put("errands", Part(bind(state, errand)))
        async with bridge.bus("errands") as bus:
            bus.spawn(serve_toolbox(bus, "errands", toolbox, atomic=False))
            with suppress(asyncio.CancelledError):
                await asyncio.to_thread(done.wait)

    thread = threading.Thread(target=uvloop.run, args=(serve(),))
    thread.start()
    try:
        wait_until(lambda: "errand" in bridge.tools())
        yield state
    finally:
        done.set()
        thread.join()
