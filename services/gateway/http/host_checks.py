"""Host and Origin checks, which keep a web page from reaching the bridge through the owner's browser."""

import functools
import ipaddress
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

_HOST = re.compile(r"(?:[\w.-]{1,253}|\[[0-9a-f:.]{2,45}\])(?::\d{1,5})?", re.ASCII | re.IGNORECASE)


def host_name(value: str) -> str:
    """Returns the name in a Host header, a bare name or an address, without port or brackets."""
    try:
        return (urlsplit(value if "//" in value else f"//{value}").hostname or "").rstrip(".")
    except ValueError:
        return ""


def host_allowed(header: str, names: Iterable[str]) -> bool:
    """A literal address always passes: DNS rebinding needs a name."""
    name = host_name(header) if _HOST.fullmatch(header) else ""
    if name == "localhost" or name in map(host_name, names):
        return bool(name)
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def origin_listed(origin: str, origins: Iterable[str]) -> bool:
    return origin.lower() in (each.lower().rstrip("/") for each in origins)


def origin_is_own(origin: str, host: str, base: str) -> bool:
    return origin_listed(origin, (f"http://{host}", f"https://{host}", "://".join(urlsplit(base)[:2])))


@functools.lru_cache(maxsize=64)
def base_url(host: bytes, forwarded_scheme: bytes | None, public: str, listens: str, names: tuple[str, ...]) -> str:
    """Returns the address by which a request came, or nothing for a foreign name. OAuth's tokens are bound to it."""
    header = host.decode("latin-1").lower()
    if not host_allowed(header, (*names, public, listens)):
        return ""
    if public and header.removesuffix(":443") == urlsplit(public).netloc.lower().removesuffix(":443"):
        return public
    if public and forwarded_scheme and host_allowed(header, (listens,)):
        return public  # A proxy has put the gateway's own address in Host.
    return f"https://{header.removesuffix(':443')}" if forwarded_scheme == b"https" else f"http://{header}"
