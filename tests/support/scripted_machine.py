"""A machine that says whatever a test wants it to, and a second hub."""

import asyncio
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager, suppress

from msgspec import Raw
from websockets.asyncio.client import connect

from bus_schema.catalogue import Offer, ToolSpec
from bus_schema.codec import decode_envelope, decode_frame, encode
from bus_schema.link import LINK_PATH, Answer, Hello, Run
from tests.support.system import free_port, wait_until


def spec(name, grant="tools", **fields):
    return ToolSpec(name, **{"description": "Its own.", "schema": {"type": "object"}, "grant": grant} | fields)


class ScriptedMachine:
    def __init__(self, socket):
        self.socket = socket
        self.first = None

    async def send(self, frame):
        await self.socket.send(encode(frame))

    async def next(self, kind):
        async with asyncio.timeout(60):
            while not isinstance(frame := decode_frame(await self.socket.recv()), kind):
                pass
        return frame

    async def next_call(self):
        return decode_envelope((await self.next(Run)).call)

    async def answer(self, call_id, message):
        await self.send(Answer(call_id, Raw(encode(message))))


def dial(port, key):
    return connect(
        f"ws://127.0.0.1:{port}{LINK_PATH}", additional_headers={"Authorization": f"Bearer {key}"}, proxy=None
    )


@asynccontextmanager
async def scripted_machine(port, key, name, tools=(), journal="one", **offer):
    """`first` is the hub's answer to the hello."""
    async with dial(port, key) as socket:
        machine = ScriptedMachine(socket)
        await machine.send(Hello(name, Offer("machine:local", list(tools), **offer), journal))
        machine.first = await machine.next(object)
        yield machine


@contextmanager
def second_hub(bridge, setup="pass"):
    """Gives the hub's port. `setup` is Python that its process runs first."""
    port = free_port()

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    env = bridge.env | {"HAWSER_SHELL_HUB__PORT": str(port)}
    code = f"{setup}\nfrom services.cli.main import main\nmain()"
    with subprocess.Popen([sys.executable, "-P", "-c", code, "worker", "shell_hub"], env=env, cwd=bridge.root) as hub:
        try:
            wait_until(listens, 60)
            yield port
        finally:
            hub.terminate()
