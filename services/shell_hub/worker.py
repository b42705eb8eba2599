import asyncio
import logging

from websockets.asyncio.server import serve

from bus_schema.link import HUB, MAX_FRAME
from services.lib.bus import Bus, Catalogue, serve_toolbox
from services.lib.config.live import LiveSettings
from services.lib.net.connection_limits import allow_open_files
from services.lib.net.http_server import listen
from services.shell_hub.admission import OPEN_SEC, Admission, Socket
from services.shell_hub.claims import Claims
from services.shell_hub.hub import Hub
from services.shell_hub.maintenance import Maintenance
from services.shell_hub.replicas import Replicas

OPEN_FILES = 10_240  # A machine takes two: its socket, and a connection to Redis.


async def run(settings: LiveSettings) -> None:
    now = settings.now
    allow_open_files(OPEN_FILES)
    logging.getLogger("websockets").setLevel(logging.CRITICAL)  # Any port scan would fill the log.
    listener = listen(now.shell_hub.host or now.gateway.host, now.shell_hub.port, "--hub-port")
    async with Bus.of(now, HUB) as bus:
        catalogue = await Catalogue(bus).open()
        claims = Claims(bus)
        hub = Hub(bus, catalogue, claims)
        maintenance = Maintenance(bus, catalogue, claims, hub)
        replicas = Replicas(bus)
        async with serve(
            hub.handle,
            sock=listener,
            backlog=2048,
            process_request=Admission(bus, claims).admit,
            create_connection=Socket,
            compression=None,
            max_size=MAX_FRAME,
            max_queue=4,
            server_header=None,
            open_timeout=OPEN_SEC,
            close_timeout=1,
        ):
            try:
                async with asyncio.TaskGroup() as group:
                    group.create_task(serve_toolbox(bus, HUB, maintenance.toolbox))
                    group.create_task(maintenance.check_keys_forever())
                    group.create_task(maintenance.sweep_forever(replicas))
                    group.create_task(replicas.renew_forever())
            finally:
                hub.closing = True
