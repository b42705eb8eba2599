"""One request, with each hop resolved, judged and then connected to by the very address that was judged."""

import asyncio
import base64
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from ipaddress import ip_address
lazy from urllib.request import getproxies, proxy_bypass

lazy import httpx2
lazy import psutil

from services.lib.net.safe_http.addresses import Address, AddressRules
from services.lib.runtime.text import one_line
from services.lib.tools import Failed, Invalid, Refused

MAX_URL = 8192
CONNECT_SEC = 8
HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; Hawser)", "Accept-Encoding": "gzip, deflate"}


@dataclass(frozen=True)
class Fetched:
    url: str  # after redirects
    status: int
    headers: Mapping[str, str]  # by lower-case name
    body: bytes  # decompressed


async def fetch(
    url: str,
    rules: AddressRules,
    *,
    headers: Mapping[str, str] | None = None,
    json: object = None,
    max_bytes: int = 5 << 20,
    timeout_sec: float = 30,
    redirects: int = 10,
) -> Fetched:
    """Sends a GET, or with `json` a POST. Any status is returned. `headers` and `json` go to no other origin.

    Raises Invalid for a bad URL, Refused for a barred address, and Failed for anything else.
    """
    await asyncio.to_thread(_tls)  # This loads httpx2 and the certificates off the event loop.
    target = first = _checked(url)
    try:
        async with asyncio.timeout(timeout_sec):
            for _ in range(redirects + 1):
                given = dict(headers or {}) if (target.scheme, target.netloc) == (first.scheme, first.netloc) else {}
                fetched = await _hop(target, rules, HEADERS | given, json, max_bytes)
                if not _is_redirect(fetched.status, fetched.headers):
                    return fetched
                target = _checked(fetched.headers["location"], target)
                json = None
    except TimeoutError:
        raise Failed(f"{target.host} did not answer in full within {timeout_sec:g} s. Try again later.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
        # A protocol error on this side quotes the header, which may be a key.
        why = "a header is not valid" if isinstance(error, httpx2.LocalProtocolError) else one_line(str(error), 200)
        raise Failed(f"{target.host} could not be fetched: {why or type(error).__name__}. Check the address.") from None
    raise Failed(f"{first.host} redirected more than {redirects} times. Give the final address.")


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def _checked(url: str, base: httpx2.URL | None = None) -> httpx2.URL:
    with suppress(httpx2.InvalidURL, ValueError):
        target = base.join(url) if base else httpx2.URL(url.strip())
        has_address = target.host and 0 <= (target.port or 0) < 65536
        if target.scheme in ("http", "https") and has_address and len(url) <= MAX_URL:
            return target
    what = "It redirects to" if base else "The address is"
    raise Invalid(f"{what} {one_line(url)!r}, which is no http:// or https:// URL of at most {MAX_URL} characters.")


def _login(url: httpx2.URL) -> dict[str, str]:
    login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    return {"Authorization": f"Basic {login}"} if url.userinfo else {}


def _is_redirect(status: int, headers: Mapping[str, str]) -> bool:
    return status in (301, 302, 303, 307, 308) and "location" in headers


def _own_addresses() -> set[Address]:
    entries = [*interface for interface in psutil.net_if_addrs().values()]
    families = (socket.AF_INET, socket.AF_INET6)
    return {ip_address(each.address.partition("%")[0]) for each in entries if each.family in families}


def _route(url: httpx2.URL, rules: AddressRules) -> tuple[str | None, list[Address]]:
    """Returns the proxy to use, and those of the host's addresses that passed the rules. It blocks."""
    host = url.raw_host.decode()
    port = url.port or (443 if url.scheme == "https" else 80)
    proxies = {} if proxy_bypass(f"{host}:{port}") else getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except socket.gaierror:
        if not proxy:
            raise Failed(f"The name {host} was not found. Check its spelling, and this machine's network.") from None
        found = []
    addresses = list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))
    own = _own_addresses()
    judged: list[Address | None] = [*addresses] or [None]
    refusals = [rules.refusal(host, port, address, own) for address in judged]
    # A proxy picks among the addresses by itself.
    if all(refusals) or (proxy and any(refusals)):
        raise Refused(next(filter(None, refusals)))
    return proxy, [address for address, refusal in zip(addresses, refusals, strict=False) if not refusal]


async def _hop(url: httpx2.URL, rules: AddressRules, headers: dict[str, str], json: object, max_bytes: int) -> Fetched:
    proxy, addresses = await asyncio.to_thread(_route, url, rules)
    try:
        transport = httpx2.AsyncHTTPTransport(verify=_tls(), proxy=proxy)
    except ImportError, ValueError:
        raise Failed("The proxy variables name a proxy that is not http:// or https://. Set one that is.") from None
    *earlier, last = [url] if proxy else [url.copy_with(host=str(address)) for address in addresses]

    async def send(to: httpx2.URL) -> httpx2.Response:
        extensions = {"timeout": {"connect": CONNECT_SEC}} | ({} if proxy else {"sni_hostname": url.raw_host.decode()})
        named = _login(url) | headers | {"Host": url.netloc.decode()}
        request = httpx2.Request("GET" if json is None else "POST", to, headers=named, json=json, extensions=extensions)
        return await transport.handle_async_request(request)

    async with transport:
        for each in earlier:
            with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                response = await send(each)
                break
        else:
            response = await send(last)
        body = bytearray()
        if not _is_redirect(response.status_code, response.headers):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > max_bytes:
                    raise Failed(f"{url.host} sent over {max_bytes >> 10} KiB, the most that is read. Ask for less.")
        return Fetched(str(url), response.status_code, dict(response.headers), bytes(body))
