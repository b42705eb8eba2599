"""Decides which addresses may be connected to, without any I/O."""

from collections.abc import Collection
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_network
from urllib.parse import urlsplit

type Address = IPv4Address | IPv6Address

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# These are not public, whatever `is_global` says. The last is Azure's address for the host's own services.
_SPECIAL = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2002::/16", "168.63.129.16/32")))
_DEFAULT_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}


def unwrapped(address: Address) -> Address:
    """Returns the IPv4 address that an IPv6 one stands for, if it stands for one."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return IPv4Address(int(address) & 0xFFFFFFFF)
    return address


def is_public(address: Address) -> bool:
    address = unwrapped(address)
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in network for network in _SPECIAL)


@dataclass(frozen=True)
class AddressRules:
    """By default, the rules allow only public addresses that are not this machine's own."""

    allow: tuple[str, ...] = ()  # names, addresses and networks; a name or an address may have a `:port`
    closed_ports: tuple[int, ...] = ()  # of this machine: refused whatever `allow` says
    closed_urls: tuple[str, ...] = ()  # their host and port are refused too
    hint: str = ""  # what to do about a refusal

    def refusal(self, host: str, port: int, address: Address | None, own: Collection[Address] = ()) -> str:
        """Says why not, or nothing. `address` is None if only a proxy can resolve `host`; `own` are this machine's."""
        host = host.lower().rstrip(".")
        if address:
            address = unwrapped(address)
            is_here = address.is_loopback or address.is_unspecified or address in own
            is_open = is_public(address) and not is_here
        else:
            is_here = f".{host}".endswith(".localhost")
            is_open = "." in host and not is_here and not host.endswith((".local", ".internal", ".lan", ".home.arpa"))
        if (is_here and port in self.closed_ports) or (host, port) in map(_host_and_port, self.closed_urls):
            return f"{host}:{port} is Hawser itself, which no tool may reach."
        if is_open or any(_lists(entry.strip(), host, port, address) for entry in self.allow):
            return ""
        shown = f"{host} ({address})" if address and str(address) != host else host
        return f"{shown} is a loopback, private or link-local address, so it is refused. {self.hint}".strip()


def _host_and_port(text: str) -> tuple[str, int | None]:
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        return (parts.hostname or "").rstrip("."), parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return "", None


def _lists(entry: str, host: str, port: int, address: Address | None) -> bool:
    try:
        network = ip_network(entry, strict=False)
    except ValueError:
        name, its_port = _host_and_port(entry)
        return name in (host, str(address or host)) and its_port in (None, port)
    return address is not None and address in network
