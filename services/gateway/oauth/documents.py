"""Client-ID metadata documents: a client whose id is the https address of its own description."""

import asyncio
import time
from contextlib import suppress
from urllib.parse import urlsplit

import msgspec

from services.gateway.calls.context import Gateway
from services.gateway.oauth.clients import MAX_ID, Client
from services.gateway.oauth.pairing import is_pairing
from services.lib.net.rate_limit import TokenBucket
from services.lib.net.safe_http import AddressRules, fetch
from services.lib.tools import Failed, Invalid, NotStarted

MAX_BYTES = 16 << 10
FETCH_SEC = 5
KEPT_SEC = 600
MOST_KEPT = 100
AT_ONCE = 16
PER_MINUTE = 10


class _Document(msgspec.Struct):
    client_id: str
    redirect_uris: list[str]
    client_name: str = ""


def check_address(url: str) -> None:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise Invalid("The client's id is not a URL.") from None
    has_dots = not {".", ".."}.isdisjoint(parts.path.split("/"))
    is_plain = url.isascii() and len(url) <= MAX_ID and "#" not in url and "\\" not in url and "@" not in parts.netloc
    if not is_plain or has_dots or parts.path in ("", "/"):
        raise Invalid("A client's id must be an https address with a path, and without a user name or a fragment.")


class Documents:
    """Anybody may pick the address, so it is fetched under the web tools' rules, and every failure reads alike."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._kept: dict[str, tuple[Client, float]] = {}
        self._fetches = TokenBucket.per_minute(PER_MINUTE)
        self._at_once = asyncio.Semaphore(AT_ONCE)

    async def client(self, url: str) -> Client:
        if url not in self._kept or self._kept[url][1] < time.monotonic():
            check_address(url)
            if not self._fetches.take() and not await is_pairing(self._gateway.bus):
                raise NotStarted("Too many clients are asking. `hawser connect` lifts this limit for ten minutes.")
            async with self._at_once:
                client = await self._fetch(url)
            if len(self._kept) >= MOST_KEPT:
                del self._kept[next(iter(self._kept))]
            self._kept[url] = client, time.monotonic() + KEPT_SEC
        return self._kept[url][0]

    async def _fetch(self, url: str) -> Client:
        rules = AddressRules(allow=self._gateway.settings.now.search.allow_addresses)
        headers = {"accept": "application/json"}
        with suppress(Failed, ValueError, RecursionError):
            answer = await fetch(url, rules, headers=headers, max_bytes=MAX_BYTES, timeout_sec=FETCH_SEC, redirects=0)
            document = msgspec.json.decode(answer.body, type=_Document)
            if answer.status == 200 and document.client_id == url:
                return Client(document.client_name, document.redirect_uris)
        raise Invalid(
            f"The client's id does not lead to its description: JSON of at most {MAX_BYTES >> 10} KiB at a public "
            "address, without a redirect, that has this client_id and redirect_uris."
        )
