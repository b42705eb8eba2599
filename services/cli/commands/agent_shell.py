"""Offer this machine's files and shell to the bridge that it logged in to.

It only dials out. Unless its config file says otherwise, agents get ~/hawser-transfer and every command asks.

example: hawser agent-shell --name laptop --root ~/code
"""

import argparse
import sys
import time

from services.machine.joined.options import add_daemon_options, daemon_flags
lazy from services.lib.runtime.progress import waiting
lazy from services.lib.runtime.text import visible
lazy from services.lib.tools import Failed
lazy from services.machine.joined.instance import already_running, log_path, read_state, run_file, supervisor_pid
lazy from services.machine.joined.platforms import start_detached
lazy from services.machine.joined.supervisor import supervise

CONNECT_SEC = 60
GRACE_SEC = 5
"""A connection that fails at first gets this long before the command says so."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--foreground", action="store_true", help="stay in this terminal")
    add_daemon_options(parser)


def run(args: argparse.Namespace) -> int:
    return supervise(daemon_flags(args)) if args.foreground else _detach(daemon_flags(args))


def _detach(flags: list[str]) -> int:
    if supervisor_pid():
        raise already_running()
    run_file("json").unlink(missing_ok=True)
    output = run_file("out")
    command = [sys.executable, "-P", "-m", "services.cli", "agent-shell", "--foreground", *flags]
    with output.open("wb") as file:
        process = start_detached(command, file)
    give_up = time.monotonic() + CONNECT_SEC
    with waiting("Connecting"):
        while not (state := read_state()).get("has_connected") and time.monotonic() < give_up:
            if process.poll() is not None:
                raise Failed(read_state().get("fatal") or output.read_text(errors="replace").strip()[-1000:])
            if state.get("trouble"):
                give_up = min(give_up, time.monotonic() + GRACE_SEC)
            time.sleep(0.02)
    if not state.get("has_connected"):
        trouble = visible(state.get("trouble", "it is slow to start"))
        print(f"The daemon (pid {process.pid}) has not connected yet, and keeps trying: {trouble}", file=sys.stderr)
        return 0
    paths = "every path but the protected and sensitive ones" if "--yolo" in flags else ", ".join(state["roots"])
    print(visible(f"Connected as {state['name']} (pid {process.pid}). Files: {paths}. Shell mode: {state['mode']}."))
    print(f"Its log is {log_path()}. `hawser agent-shell-stop` ends it.")
    return 0
