"""`/api/release`: the signed release that daemons update to. They verify it; the bridge only hands it on."""

import asyncio
import hashlib
from typing import Annotated

from fastapi import APIRouter, Header, Request, Response

from services.gateway.calls.context import Gateway
from services.gateway.http.routes import key_of
from services.gateway.http.routes.install import tagged
from services.lib.releases.store import OLD_PYTHON_NOTICE, release_path
from services.lib.tools import NotFound


def router(gateway: Gateway) -> APIRouter:
    routes = APIRouter()

    @routes.get("/api/release")
    async def release(request: Request, if_none_match: Annotated[str, Header()] = "") -> Response:
        """The release that the owner published last."""
        # A 0.1.0 daemon repeats a failed update every hour, unless it is told that nothing has changed.
        key = key_of(request).id
        offers = gateway.catalogue.offers.values()
        machines = [each for each in offers if each.presence and each.presence.online and each.presence.key == key]
        if machines and all(OLD_PYTHON_NOTICE in " ".join(each.warnings) for each in machines):
            return Response(status_code=304)
        try:
            data = await asyncio.to_thread(release_path().read_bytes)
        except FileNotFoundError:
            raise NotFound("No release is published. The owner does that with `hawser release publish`.") from None
        return tagged(data, hashlib.sha256(data).hexdigest()[:16], if_none_match, "application/octet-stream")

    return routes
