"""Builds each search engine's request, and reads its answer. A block or a bad key never reads as "no results"."""

import html
import re
from urllib.parse import parse_qs, quote
lazy from xml.etree import ElementTree

import msgspec
lazy from selectolax.lexbor import LexborHTMLParser

from services.lib.config.settings import Search
from services.lib.net.safe_http import Fetched
from services.lib.tools import Failed

ADDRESSES = {
    "bing": "https://www.bing.com/search?format=rss&q={q}&count={count}",
    "duckduckgo": "https://html.duckduckgo.com/html/?q={q}",
    "tavily": "https://api.tavily.com/search",
    "brave": "https://api.search.brave.com/res/v1/web/search?q={q}&count={count}",
}


class Hit(msgspec.Struct, frozen=True):
    title: str
    url: str
    snippet: str


class SearchRequest(msgspec.Struct, frozen=True):
    url: str
    headers: dict[str, str] = {}
    json: object = None


def engine_of(settings: Search) -> str:
    """An endpoint with `{q}` is an engine of its own. One without is another address for the named engine."""
    return "endpoint" if "{q}" in (settings.endpoint or "") else settings.engine


def build_request(settings: Search, query: str, count: int) -> SearchRequest:
    engine = engine_of(settings)
    key = (settings.api_key or "").strip()
    if engine == "endpoint":
        address = settings.endpoint or ""
        if "{q}" not in address:
            raise Failed("search.endpoint must be an address with {q} in it. Ask the owner to set it.")
    else:
        usual, mark, parameters = ADDRESSES[engine].partition("?")
        address = settings.endpoint or usual
        address += ("&" if mark and mark in address else mark) + parameters
    url = address.replace("{q}", quote(query, safe="")).replace("{count}", str(count))
    bearer = {"Authorization": f"Bearer {key}"} if key else {}
    if engine == "tavily":
        return SearchRequest(url, bearer or {"X-Tavily-Access-Mode": "keyless"}, {"query": query, "max_results": count})
    if engine == "brave":
        if not key:
            raise Failed("Brave needs a key. Ask the owner to set search.api_key, or another search.engine.")
        return SearchRequest(url, {"X-Subscription-Token": key, "Accept": "application/json"})
    return SearchRequest(url, bearer if engine == "endpoint" else {})


def hits_in(answer: Fetched, engine: str) -> list[Hit]:
    other = "Try again later, or ask the owner to set another search.engine."
    if answer.status in (401, 403, 422) and engine not in ("bing", "duckduckgo"):
        also = ", and that a SearXNG has the json format switched on" if engine == "endpoint" else ""
        raise Failed(
            f"The search engine ({engine}) refused the request with HTTP {answer.status}. "
            f"Ask the owner to check search.api_key{also}."
        )
    if answer.status != 200:
        why = "is blocking or limiting this machine" if answer.status in (202, 403, 429, 432, 433) else "failed"
        raise Failed(f"The search engine ({engine}) {why}: HTTP {answer.status}. {other}")
    if engine == "bing" or answer.body.lstrip().startswith((b"<?xml", b"<rss")):
        hits = _rss(answer.body)
    else:
        hits = _duckduckgo(answer.body) if engine == "duckduckgo" else _json(answer.body)
    if hits is None:
        raise Failed(f"The search engine ({engine}) sent no list of results, and may be blocking this machine. {other}")
    return [hit for hit in hits if hit.url.startswith(("http://", "https://"))]


def _rss(body: bytes) -> list[Hit] | None:
    try:
        channel = ElementTree.fromstring(body.strip()).find("channel")
    except ElementTree.ParseError, ValueError, LookupError:
        return None
    if channel is None:
        return None
    names = ("title", "link", "description")
    return [Hit(*(item.findtext(name, "").strip() for name in names)) for item in channel.iter("item")]


def _duckduckgo(body: bytes) -> list[Hit] | None:
    page = LexborHTMLParser(body)
    hits = []
    for result in page.css(".result:not(.result--ad)"):
        if link := result.css_first("a.result__a"):
            snippet = result.css_first(".result__snippet")
            target = link.attributes.get("href") or ""
            target = parse_qs(target.partition("?")[2]).get("uddg", [target])[0]
            hits.append(Hit(link.text(), target, snippet.text() if snippet else ""))
    return hits if hits or page.css_first(".no-results, .result--no-result") else None


def _json(body: bytes) -> list[Hit] | None:
    try:
        answer = msgspec.json.decode(body)
    except ValueError, RecursionError:
        return None
    match answer:
        case {"results": [], "unresponsive_engines": [_, *_]}:  # SearXNG is blocked by the engines behind it.
            return None
        case {"web": {"results": list(items)}}:  # Brave marks the query's words up.
            return [Hit(_strip_markup(hit.title), hit.url, _strip_markup(hit.snippet)) for hit in _hits(items)]
        case {"type": "search"}:  # Brave leaves `web` out when it found nothing.
            return []
        case {"results": list(items)} | {"items": list(items)} | list(items):
            return _hits(items) or (None if items else [])
    return None


def _hits(items: list[object]) -> list[Hit]:
    names = (("title", "name"), ("url", "link", "href"), ("content", "description", "snippet"))
    records = (item for item in items if isinstance(item, dict))
    hits = (Hit(*(str(next(filter(None, map(item.get, each)), "")) for each in names)) for item in records)
    return [hit for hit in hits if hit.url]


def _strip_markup(text: str) -> str:
    return html.unescape(re.sub("</?strong>", "", text))
