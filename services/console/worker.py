"""The console's process."""

import asyncio

from bus_schema.console import CONSOLE
from services.bus import Bus, Catalogue, serve_toolbox
from services.config.live import LiveSettings
from services.config.settings import Settings
from services.console.app import App
from services.console.context import Console
from services.console.logins import Logins
from services.console.news import Changes
from services.toolkit import Toolbox
from services.toolkit.http import listen, serve_http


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
