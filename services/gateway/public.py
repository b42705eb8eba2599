"""The addresses by which others reach this bridge."""

from services.config.addresses import dialable
from services.gateway.context import Gateway


def _tunnel(gateway: Gateway, which: str) -> str:
    offer = gateway.catalogue.offers.get("tunnel")
    return str(offer.extras.get("tunnel", {}).get(which, "")) if offer else ""


def local_url(gateway: Gateway) -> str:
    settings = gateway.settings.now.gateway
    return f"http://{dialable(settings.host)}:{settings.port}"


def public_url(gateway: Gateway) -> str:
    """Empty where the gateway has no address but its own port."""
    return (gateway.settings.now.gateway.public_url or _tunnel(gateway, "gateway")).rstrip("/")


def gateway_url(gateway: Gateway) -> str:
    return public_url(gateway) or local_url(gateway)


def is_temporary(gateway: Gateway) -> bool:
    """Whether the address is a quick tunnel's, which changes at each start."""
    return not gateway.settings.now.gateway.public_url and bool(_tunnel(gateway, "gateway"))


def public_hub_url(gateway: Gateway) -> str:
    """Empty where the hub has no address but its own port."""
    return (gateway.settings.now.shell_hub.public_url or _tunnel(gateway, "hub")).rstrip("/")
