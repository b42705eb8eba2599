"""Finds the bridge, and starts it where none runs."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

from services.lib.config.addresses import saved_addresses
from services.lib.config.home import home_dir
from services.lib.net.gateway_client import LOGIN_FILE, GatewayClient, GatewayError, is_healthy
lazy from services.lib.config.last_run import given_settings, last_settings
lazy from services.lib.config.layers import load

WAIT_SEC = 60
START_AGAIN_SEC = 10
_NOT_REPEATED = ("HAWSER_KEY", "HAWSER_TUNNEL__ENABLED")  # Only the owner opens the bridge to the web.


def wait_for_bridge(start_after: float | None) -> GatewayClient:
    """Starts the bridge if it is not there after so many seconds. One on another machine is only waited for."""
    began = time.monotonic()
    is_local = not (home_dir() / LOGIN_FILE).exists() and sys.platform != "win32"
    while True:
        with suppress(GatewayError):
            client = GatewayClient.here()
            client.key = os.environ.get("HAWSER_KEY", "").strip() or client.key
            if is_healthy(client.url):
                return client
        waited = time.monotonic() - began
        if waited > WAIT_SEC:
            raise GatewayError("The bridge does not answer. Its owner can see why with `hawser doctor`.")
        if is_local and start_after is not None and waited >= start_after:
            start_bridge()
            start_after = time.monotonic() - began + START_AGAIN_SEC  # The one in its way may have been stopping.
        time.sleep(0.1)


def start_bridge() -> None:
    """Raises what `hawser up` had against it, unless that is another bridge: one that is just starting will do."""
    if saved := saved_addresses():
        folder = saved["cwd"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("HAWSER_")} | saved["env"]
        if (roots := last_settings().files.roots) != given_settings().files.roots:  # A removed root must stay away.
            env["HAWSER_FILES__ROOTS"] = json.dumps(roots, ensure_ascii=False)
    else:
        folder = os.sep
        env = dict(os.environ)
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
        errors="replace",
    )
    if done.returncode and "already running" not in done.stderr:
        raise GatewayError(done.stderr.strip().removeprefix("hawser: "))
