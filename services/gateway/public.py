"""The addresses by which others reach this bridge."""

from services.config.addresses import dialable
from services.gateway.context import Gateway


def _tunnel(gateway: Gateway, which: str) -> str:
    offer = gateway.catalogue.offers.get("tunnel")
    return str(offer.extras.get("tunnel", {}).get(which, "")) if offer else ""


def gateway_url(gateway: Gateway) -> str:
    settings = gateway.settings.now.gateway
    url = settings.public_url or _tunnel(gateway, "gateway") or f"http://{dialable(settings.host)}:{settings.port}"
    return url.rstrip("/")


def is_temporary(gateway: Gateway) -> bool:
    """Whether the address is a quick tunnel's, which changes at each start."""
    return not gateway.settings.now.gateway.public_url and bool(_tunnel(gateway, "gateway"))


def public_hub_url(gateway: Gateway) -> str:
    """Empty where the hub has no address but its own port."""
    return (gateway.settings.now.shell_hub.public_url or _tunnel(gateway, "hub")).rstrip("/")
