"""The hub's process."""

from websockets.asyncio.server import serve

from bus_schema.link import MAX_FRAME
from services.bus import Bus, Catalogue
from services.config.live import LiveSettings
from services.shell_hub.hub import Hub
from services.toolkit.http import listen


async def run(settings: LiveSettings) -> None:
    now = settings.now
    listener = listen(now.shell_hub.host or now.gateway.host, now.shell_hub.port, "--hub-port")
    async with Bus.of(now, "shell_hub") as bus:
        hub = Hub(bus, await Catalogue(bus).open())
        async with serve(
            hub.attend,
            sock=listener,
            process_request=hub.admit,
            compression=None,
            max_size=MAX_FRAME,
            server_header=None,
            close_timeout=1,
        ):
            try:
                await hub.sweep_forever()
            finally:
                hub.closing = True
