"""Stop the bridge that runs on this home.

example: hawser down
"""

import argparse
import time

lazy from services.launcher.processes import LAUNCHER, running
lazy from services.lib.runtime.progress import waiting

STOP_SEC = 30


def run(args: argparse.Namespace) -> None:
    if not (processes := running()):
        print("No bridge is running.")
        return
    launchers = [each for name, each in processes if name == LAUNCHER]
    for process in launchers or [each for _, each in processes]:
        process.terminate()
    give_up = time.monotonic() + STOP_SEC
    with waiting("Stopping"):
        while processes := running():
            if time.monotonic() > give_up:
                left = ", ".join(f"{name} (pid {each.pid})" for name, each in processes)
                raise TimeoutError(f"Still running: {left}.")
            time.sleep(0.02)
    print("Stopped.")
