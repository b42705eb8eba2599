"""What machines install from: a script that carries the bridge's own version, and the signed release."""

import asyncio
import base64
import functools
import hashlib
from importlib import metadata, resources
from typing import Annotated

from fastapi import FastAPI, Header, Request, Response

from services.gateway.calls.context import Gateway
from services.gateway.http.routes import key_of
from services.lib.releases.store import OLD_PYTHON_NOTICE, release_path
from services.lib.releases.wheel import NAME, own_pins, own_wheel
from services.lib.tools import NotFound


def installer() -> tuple[bytes, str]:
    """Returns the script and its ETag. Nothing of a request goes into it."""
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


def add_routes(app: FastAPI, gateway: Gateway) -> None:
    built = functools.cache(installer)
    building = asyncio.Lock()

    @app.head("/install/cli", include_in_schema=False)
    @app.get("/install/cli")
    async def install_cli(if_none_match: Annotated[str, Header()] = "") -> Response:
        """For `curl -fsSL …/install/cli | sh`. It needs no key."""
        async with building:
            script, tag = await asyncio.to_thread(built)
        return tagged(script, tag, if_none_match, "text/x-shellscript")

    @app.get("/api/release")
    async def release(request: Request, if_none_match: Annotated[str, Header()] = "") -> Response:
        """The release that the owner published last."""
        # Daemons verify it; the bridge only hands it on.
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
