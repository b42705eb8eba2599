"""Host and Origin checks, which keep a web page from reaching the bridge through the owner's browser."""

import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit


def host_name(value: str) -> str:
    """The name in a Host header, a bare name or an address, without port or brackets."""
    try:
        return (urlsplit(value if "//" in value else f"//{value}").hostname or "").rstrip(".")
    except ValueError:
        return ""


def host_allowed(header: str, names: Iterable[str]) -> bool:
    """A literal address always passes: DNS rebinding needs a name."""
    name = host_name(header)
    if name == "localhost" or name in map(host_name, names):
        return bool(name)
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def origin_allowed(origin: str, host: str, origins: Iterable[str]) -> bool:
    """No origin (not a browser), the bridge's own, or one that the owner lists."""
    origin = origin.lower()
    own = (f"http://{host.lower()}", f"https://{host.lower()}")
    return not origin or origin in own or origin in (each.lower().rstrip("/") for each in origins)
