"""`/api/whoami`."""

from typing import Any

import msgspec
from fastapi import APIRouter, Request

from services.gateway.context import Gateway
from services.gateway.rest import key_of


def router(gateway: Gateway) -> APIRouter:
    routes = APIRouter()

    @routes.get("/api/whoami")
    async def whoami(request: Request) -> dict[str, Any]:
        """The calling key: its label, grants, limits and expiry."""
        return msgspec.structs.asdict(key_of(request))

    return routes
