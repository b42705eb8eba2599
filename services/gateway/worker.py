import asyncio

from bus_schema.streams import GATEWAY
from services.gateway import tools
from services.gateway.calls import public_addresses
from services.gateway.calls.context import Gateway
from services.gateway.http.middleware import Middleware
from services.gateway.mcp.endpoint import McpEndpoint
from services.gateway.oauth import pairing
from services.lib.bus import Bus, serve_toolbox
from services.lib.config.addresses import dialable, save_addresses
from services.lib.config.live import LiveSettings
from services.lib.net.http_server import listen, serve_http
from services.lib.runtime.plugins import modules_in

PARTS = modules_in(tools)


async def run(settings: LiveSettings) -> None:
    address = settings.now.gateway
    listener = listen(address.host, address.port, "--port")
    save_addresses(f"http://{dialable(address.host)}:{address.port}", settings.now.redis_url, settings.now.redis_prefix)
    async with Bus.of(settings.now, GATEWAY) as bus:
        gateway = await Gateway(bus, settings).open()
        for part in (*PARTS, pairing):
            part.install(gateway)
        bus.supervise(public_addresses.forget_a_dead_tunnel(gateway))
        app = Middleware(gateway, McpEndpoint(gateway))
        async with asyncio.TaskGroup() as group:  # Both finish their calls while the bus is still open.
            group.create_task(serve_toolbox(bus, GATEWAY, gateway.toolbox))
            group.create_task(serve_http(app, listener, gateway.close))
