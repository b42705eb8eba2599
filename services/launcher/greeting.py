"""What `hawser up` prints once the bridge works."""

import asyncio
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from bus_schema.console import CONSOLE, MakeConsoleLink
from bus_schema.tunnel import TUNNEL, GetTunnel
from services.launcher.overview import describe, gather_overview
from services.lib.bus.owner import ask
from services.lib.config.addresses import saved_addresses
from services.lib.config.home import home_dir
from services.lib.config.settings import Settings
from services.lib.net.gateway_client import is_healthy
from services.lib.runtime.progress import waiting
from services.lib.tools import Failed

START_SEC = 120
TUNNEL_SEC = 30


@waiting("Starting")
def await_health(is_starting: Callable[[], bool] = lambda: True) -> None:
    give_up = time.monotonic() + START_SEC
    logs = home_dir() / "logs"
    while not is_healthy(saved_addresses()["gateway"]):
        if not is_starting():
            lines = (logs / "launcher.log").read_text(errors="replace").splitlines()
            first = next((each for each in lines if not each.startswith((" ", "Traceback"))), "")
            cause = first.removeprefix("hawser: ").rstrip(".")
            raise Failed(f"{cause}. The bridge did not come up; its logs are in {logs}.".lstrip(". "))
        if time.monotonic() > give_up:
            raise Failed(f"The bridge is not up after {START_SEC} s. Its logs are in {logs}.")
        time.sleep(0.05)


def greet(settings: Settings) -> None:
    client = "claude-code"
    if settings.tunnel.enabled:
        with waiting("Opening the tunnel"), suppress(Failed):
            if ask(TUNNEL, GetTunnel(TUNNEL_SEC), TUNNEL_SEC + 10).state == "up":
                client = "chatgpt"
    print(describe(asyncio.run(gather_overview())))
    if settings.console.enabled:
        link = "run `hawser console` for a link"
        if sys.stdout.isatty():  # A log may lie in a root, where an agent could read the link.
            with suppress(Failed):
                link = f"{ask(CONSOLE, MakeConsoleLink(), 5).text} (works once)"
        print(f"Console: {link}")
    print(f"\nNext: connect an agent, such as with `hawser connect {client}`. `hawser down` stops the bridge.")
