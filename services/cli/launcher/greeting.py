"""What `hawser up` prints once the bridge works."""

import asyncio
import time
from collections.abc import Callable

from services.cli.agent import is_healthy
from services.cli.overview import describe, gather_overview
from services.config.addresses import saved_addresses
from services.config.home import home_dir
from services.toolkit import Failed

START_SEC = 60


def greet(is_starting: Callable[[], bool]) -> None:
    give_up = time.monotonic() + START_SEC
    while not is_healthy(saved_addresses()["gateway"]):
        if not is_starting() or time.monotonic() > give_up:
            raise Failed(f"The bridge did not come up. Its logs are in {home_dir() / 'logs'}.")
        time.sleep(0.02)
    print(describe(asyncio.run(gather_overview())))
    print("\nNext: connect an agent, such as with `hawser connect claude-code`. `hawser down` stops the bridge.")
