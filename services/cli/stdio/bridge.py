"""Finding the bridge, and starting it where none runs."""

import os
import subprocess
import sys
import time
from contextlib import suppress

from services.cli.agent import Agent, GatewayError, is_healthy
from services.config.addresses import saved_addresses
from services.config.home import home_dir

WAIT_SEC = 30
_NOT_REPEATED = ("HAWSER_KEY", "HAWSER_TUNNEL__ENABLED")  # Only the owner opens the bridge to the web.


def find_agent() -> Agent:
    agent = Agent.here()
    agent.key = os.environ.get("HAWSER_KEY", "").strip() or agent.key
    return agent


def wait_for_bridge(start_after: float | None) -> Agent:
    """Starts the bridge if it is not there after so many seconds. One on another machine is only waited for."""
    began, complaint = time.monotonic(), ""
    is_local = not (home_dir() / "login.json").exists() and sys.platform != "win32"
    while True:
        with suppress(GatewayError):
            if is_healthy((agent := find_agent()).url):
                return agent
        waited = time.monotonic() - began
        if is_local and start_after is not None and waited >= start_after:
            complaint, start_after = _start(), None  # It fails if another has just started one, which will do.
        elif waited > WAIT_SEC:
            raise GatewayError(complaint or "The bridge does not answer. Its owner can start it with `hawser up`.")
        time.sleep(0.1)


def _start() -> str:
    """Returns what `hawser up` had against it."""
    saved = saved_addresses()
    if saved:
        folder = saved["cwd"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("HAWSER_")} | saved["env"]
    else:
        from services.config.layers import load

        folder, env = os.sep, dict(os.environ)
        if not all(os.path.isabs(os.path.expanduser(root)) for root in load().files.roots):
            raise GatewayError("No bridge has run here yet, so no folder is chosen. Run `hawser up` in your project.")
    if not os.path.isdir(folder):
        raise GatewayError(f"The bridge last ran in {folder}, which is gone. Run `hawser up` in your project.")
    env = {name: value for name, value in env.items() if name not in _NOT_REPEATED} | {"HAWSER_HOME": str(home_dir())}
    done = subprocess.run(
        [sys.executable, "-P", "-m", "services.cli", "up", "--detach"],
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    )
    return done.stderr.strip().removeprefix("hawser: ") if done.returncode else ""
