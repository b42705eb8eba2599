"""The bridge's own machine, `local`."""

import logging

from bus_schema.link import LINK_PATH
from bus_schema.streams import LOCAL
from services.lib.config.addresses import dialable
from services.lib.config.home import home_dir, home_secret
from services.lib.config.live import LiveSettings
from services.lib.config.roots import check_roots
from services.machine.daemon.assembly import assembled
from services.machine.tools.context import Machine

log = logging.getLogger(__name__)


async def run(settings: LiveSettings) -> None:
    now = settings.now
    check_roots(now)

    def warn_of_bad_settings() -> None:
        if settings.problem:
            log.warning("The last good settings stay in force. %s", settings.problem)

    settings.on_change(warn_of_bad_settings)
    url = f"ws://{dialable(now.shell_hub.host or now.gateway.host)}:{now.shell_hub.port}{LINK_PATH}"

    async def locate() -> str:
        return url

    async with assembled(Machine(LOCAL, home_dir(), settings)) as connection:
        await connection.hold(locate, home_secret("machine"))
