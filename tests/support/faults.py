import json
import secrets
from contextlib import contextmanager

import psutil

from services.lib.net.gateway_client import GatewayError
from tests.support.system import wait_until


def on_disk(bridge, **wanted):
    """The audit files' whole records that have these values."""
    lines = [line for path in (bridge.home / "audit").glob("audit-*") for line in path.read_bytes().split(b"\n")[:-1]]
    records = sorted(map(json.loads, lines), key=lambda record: record["seq"])
    return [record for record in records if wanted.items() <= record.items()]


@contextmanager
def stopped(bridge, worker):
    process = psutil.Process(bridge.pid(worker))
    process.suspend()
    try:
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
        yield
    finally:
        process.resume()


def refusal(bridge, tool, **arguments):
    """Why the call was turned away; empty if it was not."""
    try:
        result = bridge.call(tool, **arguments)
    except GatewayError as error:
        return str(error)
    return result if result.failed else ""


def works_again(bridge):
    """A change is made, and its record reaches files that verify."""
    bridge.wait_healthy()
    name = secrets.token_hex(4)
    result = bridge.call("write_file", path=name, content="x")
    assert not result.failed, result
    assert (bridge.root / name).read_text() == "x"
    wait_until(lambda: name in json.dumps(on_disk(bridge, kind="call", tool="write_file")), explain=bridge.log)
    assert bridge.json("audit", "verify")["ok"]
