"""Copies a file between the bridge's machine and a joined one.

The gateway learns the file's size and hash from the machine that has it, then passes the call on, under its own id,
to the machine that gets it. So approval, stopping, the job and the journal work as for any call to that machine.
"""

import time
from typing import Annotated

from msgspec.structs import asdict, replace

from bus_schema.calls import Text
from bus_schema.keys import Key
from bus_schema.streams import LOCAL, machine_name, machine_target
from bus_schema.transfer import InspectFile, ReceiveFile
from services.gateway.calls.context import Gateway
from services.gateway.calls.routing import away_notice, may_reach
from services.lib.bus import Delivery
from services.lib.tools import Args, Invalid, NotFound, NotStarted, Part, Refused, about, bind, tool

HASH_SEC = 600
START_WITHIN_SEC = 60


class Upload(Args):
    laptop_path: str
    machine: str | None = None


@tool("write")
async def request_upload(args: Upload, call: Delivery, gateway: Gateway) -> Text:
    """Copies a file from a joined machine into uploads/ on local. For small text, use read_file."""
    return await _pass_on(gateway, call, _joined(gateway, call, args.machine), args.laptop_path, LOCAL, "")


class Download(Args):
    src: Annotated[str, about("On local")]
    dst: Annotated[str, about("On the joined machine", min_length=1)]
    machine: str | None = None


@tool("write", destructive=True)
async def write_local_file(args: Download, call: Delivery, gateway: Gateway) -> Text:
    """Copies a file from local (the bridge) to a joined machine. To write text, use write_file."""
    return await _pass_on(gateway, call, LOCAL, args.src, _joined(gateway, call, args.machine), args.dst)


def _joined(gateway: Gateway, call: Delivery, asked: str | None) -> str:
    key = gateway.keys.get(call.caller.key)
    if "read" not in key.grants:
        raise Refused("A transfer needs the grant 'read' too. Ask the owner for a key that has both.")
    if not may_reach(key, machine_target(LOCAL)):
        raise Refused(f"This key is limited to {', '.join(key.machines)}, and a transfer needs local too.")
    names = _with_files(gateway, key)
    if not names:
        raise NotFound("No joined machine offers this key its files. The owner can join one with `hawser login`.")
    choices = ", ".join(sorted(names)[:20])
    if not asked and len(names) > 1:
        raise Invalid(f"Say which with the argument 'machine': {choices}.")
    name = (asked or names[0]).lower()
    if name not in names:
        raise NotFound(f"{name[:64]!r} is not a joined machine that offers this key its files. These are: {choices}.")
    if away := away_notice(gateway.catalogue.offers[machine_target(name)]):
        raise NotStarted(f"{away} Nothing was sent. Try again when get_status shows it online.")
    return name


def _with_files(gateway: Gateway, key: Key) -> list[str]:
    return [
        machine_name(target)
        for target, offer in gateway.catalogue.offers.items()
        if machine_name(target) not in ("", LOCAL) and may_reach(key, target)
        if any(spec.grant == "read" for spec in offer.tools)
    ]


async def _pass_on(gateway: Gateway, call: Delivery, source: str, path: str, receiver: str, destination: str) -> Text:
    file = await gateway.bus.call(machine_target(source), InspectFile(path), call.caller, HASH_SEC)
    order = ReceiveFile(**asdict(call.envelope.body), source=source, file=file, path=destination)
    deadline = time.time() + START_WITHIN_SEC
    step = gateway.bus.step()
    step.send(replace(call.envelope, body=order, target=machine_target(receiver), deadline=deadline))
    await call.acknowledge(step)
    return Text()


def install(gateway: Gateway) -> None:
    gateway.toolbox.put("transfer", Part(bind(gateway, request_upload, write_local_file)))
