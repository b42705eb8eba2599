"""The gateway's process."""

import asyncio

from bus_schema.streams import GATEWAY
from services.bus import Bus, serve_toolbox
from services.config.addresses import dialable, save_addresses
from services.config.live import LiveSettings
from services.gateway import public, tools
from services.gateway.context import Gateway
from services.gateway.door import Door
from services.gateway.mcp_server import McpEndpoint
from services.gateway.oauth import pairing
from services.toolkit.http import listen, serve_http
from services.toolkit.plugins import modules_in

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
