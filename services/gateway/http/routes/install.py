"""`/install/cli`: a script that carries the bridge's own version. Nothing of the request goes into it."""

import asyncio
import base64
import functools
import hashlib
from importlib import metadata, resources
from typing import Annotated

from fastapi import APIRouter, Header, Response

from services.gateway.calls.context import Gateway
from services.lib.releases.wheel import NAME, own_pins, own_wheel


def installer() -> tuple[bytes, str]:
    """Returns the script and its ETag."""
    wheel = own_wheel()
    pins = own_pins().encode()
    tag = hashlib.sha256(wheel + pins).hexdigest()[:16]
    script = resources.files("services.lib.releases").joinpath("install.sh").read_bytes()
    values = {"VERSION": metadata.version(NAME).encode(), "TAG": tag.encode()}
    for name, value in (values | {"WHEEL": base64.b64encode(wheel), "PINS": base64.b64encode(pins)}).items():
        script = script.replace(f"@{name}@".encode(), value)
    return script, tag


def tagged(content: bytes, tag: str, if_none_match: str, media_type: str) -> Response:
    headers = {"etag": f'"{tag}"', "cache-control": "no-cache"}
    if headers["etag"] in if_none_match:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=media_type)


def router(gateway: Gateway) -> APIRouter:
    routes = APIRouter()
    built = functools.cache(installer)
    building = asyncio.Lock()

    @routes.head("/install/cli", include_in_schema=False)
    @routes.get("/install/cli")
    async def install_cli(if_none_match: Annotated[str, Header()] = "") -> Response:
        """For `curl -fsSL …/install/cli | sh`. It needs no key."""
        async with building:
            script, tag = await asyncio.to_thread(built)
        return tagged(script, tag, if_none_match, "text/x-shellscript")

    return routes
