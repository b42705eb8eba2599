"""The addresses by which others reach this bridge."""

import asyncio
from contextlib import suppress
from typing import Any

from bus_schema.tunnel import TUNNEL
from services.gateway.calls.context import Gateway
from services.lib.bus.catalogue import withdraw
from services.lib.bus.serving import is_served
from services.lib.config.addresses import dialable
from services.lib.tools import Failed

CHECK_SEC = 2
MAX_PUBLIC_WAIT_SEC = 100  # Cloudflare cuts a response after about 125 s of silence.


def _tunnel(gateway: Gateway, which: str) -> str:
    offer = gateway.catalogue.offers.get(TUNNEL)
    return str(offer.extras.get(TUNNEL, {}).get(which, "")) if offer else ""


def local_url(gateway: Gateway) -> str:
    settings = gateway.settings.now.gateway
    return f"http://{dialable(settings.host)}:{settings.port}"


def public_url(gateway: Gateway) -> str:
    """It is empty where the gateway has no address but its own port."""
    return (gateway.settings.now.gateway.public_url or _tunnel(gateway, "gateway")).rstrip("/")


def is_temporary(gateway: Gateway) -> bool:
    """Whether the address is a quick tunnel's, which changes at each start."""
    return not gateway.settings.now.gateway.public_url and bool(_tunnel(gateway, "gateway"))


def public_hub_url(gateway: Gateway) -> str:
    """It is empty where the hub has no address but its own port."""
    return (gateway.settings.now.shell_hub.public_url or _tunnel(gateway, "hub")).rstrip("/")


def shorten_wait(args: dict[str, Any]) -> dict[str, Any]:
    """Limits the arguments of a tool that waits, for a call that came by the public address."""
    asked = args.get("timeout_sec")
    is_long = isinstance(asked, int | float) and asked > MAX_PUBLIC_WAIT_SEC
    return args | {"timeout_sec": MAX_PUBLIC_WAIT_SEC} if is_long else args


async def forget_a_dead_tunnel(gateway: Gateway) -> None:
    """A tunnel worker that is killed for good can't take its address back."""
    bus = gateway.bus
    misses = 0
    while True:
        await asyncio.sleep(CHECK_SEC)
        with suppress(Failed):
            misses = misses + 1 if TUNNEL in gateway.catalogue.offers and not await is_served(bus, TUNNEL) else 0
            if misses > 1:
                step = bus.step()
                withdraw(bus, step, TUNNEL)
                await bus.commit(step)
