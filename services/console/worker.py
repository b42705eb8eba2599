"""The console's process."""

import asyncio

from bus_schema.console import CONSOLE
from services.console.app import App
from services.console.context import Console
from services.console.logins import Logins
from services.console.updates import Changes
from services.lib.bus import Bus, Catalogue, serve_toolbox
from services.lib.config.live import LiveSettings
from services.lib.config.settings import Settings
from services.lib.net.http_server import listen, serve_http
from services.lib.tools import Toolbox


def wanted(settings: Settings) -> bool:
    return settings.console.enabled


async def run(settings: LiveSettings) -> None:
    port, toolbox = settings.now.console.port, Toolbox()
    listener = listen("127.0.0.1", port, "--console-port")
    async with Bus.of(settings.now, CONSOLE) as bus:
        catalogue, logins = await Catalogue(bus).open(), Logins(bus, port)
        logins.install(toolbox)
        console = Console(bus, settings, catalogue, logins, changes := Changes(bus, catalogue, settings))
        async with asyncio.TaskGroup() as group:
            group.create_task(serve_toolbox(bus, CONSOLE, toolbox))
            group.create_task(serve_http(App(console), listener, changes.wake))
