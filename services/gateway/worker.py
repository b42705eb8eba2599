"""The gateway's process."""

import asyncio

from bus_schema.streams import GATEWAY
from services.gateway import tools
from services.gateway.calls import public_addresses as public
from services.gateway.calls.context import Gateway
from services.gateway.http.middleware import Door
from services.gateway.mcp.endpoint import McpEndpoint
from services.gateway.oauth import pairing
from services.lib.bus import Bus, serve_toolbox
from services.lib.config.addresses import dialable, save_addresses
from services.lib.config.live import LiveSettings
from services.lib.net.http_server import listen, serve_http
from services.lib.runtime.plugins import modules_in

PARTS = modules_in(tools)


async def run(settings: LiveSettings) -> None:
    host, port = settings.now.gateway.host, settings.now.gateway.port
    listener = listen(host, port, "--port")
    save_addresses(f"http://{dialable(host)}:{port}", settings.now.redis_url, settings.now.redis_prefix)
    async with Bus.of(settings.now, GATEWAY) as bus:
        gateway = await Gateway.open(bus, settings)
        for part in (*PARTS, pairing, public):
            part.install(gateway)
        async with McpEndpoint(gateway).running() as mcp, asyncio.TaskGroup() as group:
            group.create_task(serve_toolbox(bus, GATEWAY, gateway.toolbox))
            group.create_task(serve_http(Door(gateway, mcp), listener, gateway.close))
