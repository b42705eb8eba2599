"""A worker that tests can kill. As a script: REDIS_URL FILE, where FILE gets a line for each run of a tool."""

import asyncio
import sys

import uvloop

from services.lib.bus import Bus, Delivery, serve_toolbox
from services.lib.tools import Args, Part, Refused, Toolbox, bind, tool


class Work(Args):
    name: str = ""
    seconds: float = 0


@tool("write")
async def act(args: Work, call: Delivery, note) -> str:
    """Has an effect outside Redis."""
    note(args.name)
    await asyncio.sleep(args.seconds)
    return f"did {args.name}"


@tool("read", read_only=True)
async def look(args: Work, call: Delivery, note) -> str:
    """Is slow only the first time."""
    note(args.name)
    await asyncio.sleep(0 if call.again else args.seconds)
    return f"saw {args.name}"


@tool("write")
async def count(args: Work, call: Delivery, note) -> str:
    """Adds one to a number in Redis, by reading it first."""
    before = await call.bus.read("GET", "counter")
    call.step.expect(before, "GET", "counter")
    call.step.write("SET", "counter", int(before or 0) + 1)
    if args.name == "fail":
        raise Refused("No.")
    return str(int(before or 0) + 1)


def toolbox(note):
    box = Toolbox()
    box.put("work", Part(bind(note, act, look, count)))
    return box


async def main(url, path):
    with open(path, "a", buffering=1) as file:
        async with Bus(url, "hawser", "worker") as bus:
            await serve_toolbox(bus, "worker", toolbox(lambda name: print(name, file=file)), atomic=False)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
