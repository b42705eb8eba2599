"""The console's process."""

from bus_schema.console import CONSOLE
from services.console.app import App
from services.console.context import Console
from services.console.logins import Logins
from services.console.updates import Changes
from services.lib.bus import Bus, Catalogue, serve_toolbox
from services.lib.config.live import LiveSettings
from services.lib.config.settings import Settings
from services.lib.net.http_server import listen, serve_http


def wanted(settings: Settings) -> bool:
    return settings.console.enabled


async def run(settings: LiveSettings) -> None:
    port = settings.now.console.port
    listener = listen("127.0.0.1", port, "--console-port")
    async with Bus.of(settings.now, CONSOLE) as bus:
        catalogue = await Catalogue(bus).open()
        changes = Changes(bus, catalogue, settings)
        logins = Logins(bus, port)
        bus.supervise(serve_toolbox(bus, CONSOLE, logins.toolbox()))
        await serve_http(App(Console(bus, settings, catalogue, logins, changes)), listener, changes.wake)
