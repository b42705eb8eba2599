"""`/api/whoami`, and `/api/hub`, which tells a daemon where to dial."""

from typing import Any

import msgspec
from fastapi import FastAPI, Request

from services.gateway.calls.context import Gateway
from services.gateway.calls.public_addresses import public_hub_url
from services.gateway.http.routes import key_of


def add_routes(app: FastAPI, gateway: Gateway) -> None:
    @app.get("/api/whoami")
    async def whoami(request: Request) -> dict[str, Any]:
        """The calling key: its label, grants, limits and expiry."""
        return msgspec.structs.asdict(key_of(request))

    @app.get("/api/hub")
    async def hub() -> dict[str, Any]:
        """Where machines reach the hub: `url` if it has one of its own, else `port` on the gateway's host."""
        return {"url": public_hub_url(gateway), "port": gateway.settings.now.shell_hub.port}
