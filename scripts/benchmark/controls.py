"""How soon a pause or a revocation takes hold. The promise is one second."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import psutil

from scripts.benchmark.contestants import Hawser
from scripts.benchmark.table import row
from services.lib.net.gateway_client import GatewayError
from tests.support.machines import UNASKED, JoinedMachine
from tests.support.system import wait_until

PROMISED_MS = 1000
TRIES = 5
COMMAND = ["sleep", "86.5"]


def _running_command():
    return next((each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == COMMAND), None)


def _stop_ms(bridge, machine, control):
    """Measures from the start of the owner's command until the agent's command is gone and its caller knows."""
    key = bridge.key()
    with ThreadPoolExecutor() as threads:
        call = threads.submit(bridge.call, "local_shell", key["key"], command=" ".join(COMMAND), machine=machine)
        process = wait_until(_running_command)
        began = time.perf_counter()
        bridge.cli(*(["pause"] if control == "pause" else ["key", "revoke", key["id"]]))
        with suppress(GatewayError):  # A revocation may close the connection before the answer.
            assert call.result().failed
        process.wait(10)
        took = time.perf_counter() - began
    bridge.cli("resume")
    return took * 1000


def _worst_ms(*arguments):
    return max(_stop_ms(*arguments) for _ in range(TRIES))


def controls(base):
    with Hawser(base / "ours").running() as ours, JoinedMachine(ours, base / "laptop", "far", UNASKED).join():
        for control in ("pause", "key revoke"):
            for machine, where in (("local", ""), ("far", " on a joined machine")):
                work = f"`hawser {control}` ends a command{where}, worst of {TRIES}"
                mine = partial(_worst_ms, ours, machine, control)
                row(work, " ms", mine, "the promise", lambda: PROMISED_MS, at_most=1)
