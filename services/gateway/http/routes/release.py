"""`/api/release`: the signed release that daemons update to. They verify it; the bridge only hands it on."""

import asyncio
import hashlib
from typing import Annotated

from fastapi import APIRouter, Header, Response

from services.gateway.calls.context import Gateway
from services.gateway.http.routes.install import tagged
from services.lib.releases.store import release_path
from services.lib.tools import NotFound


def router(gateway: Gateway) -> APIRouter:
    routes = APIRouter()

    @routes.get("/api/release")
    async def release(if_none_match: Annotated[str, Header()] = "") -> Response:
        """The release that the owner published last."""
        try:
            data = await asyncio.to_thread(release_path().read_bytes)
        except FileNotFoundError:
            raise NotFound("No release is published. The owner does that with `hawser release publish`.") from None
        return tagged(data, hashlib.sha256(data).hexdigest()[:16], if_none_match, "application/octet-stream")

    return routes
