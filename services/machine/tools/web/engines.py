"""How each search engine is asked, and how its answer is read. A block or a bad key never reads as "no results"."""

import html
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import parse_qs, quote

import msgspec

from services.lib.config.settings import Search
from services.lib.net.safe_http import Fetched
from services.lib.tools import Failed

ADDRESSES = {
    "bing": "https://www.bing.com/search?format=rss&q={q}&count={count}",
    "duckduckgo": "https://html.duckduckgo.com/html/?q={q}",
    "tavily": "https://api.tavily.com/search",
    "brave": "https://api.search.brave.com/res/v1/web/search?q={q}&count={count}",
}


@dataclass(frozen=True)
class Hit:
    title: str
    url: str
    snippet: str


@dataclass(frozen=True)
class Question:
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    json: object = None


def engine_of(settings: Search) -> str:
    """An endpoint with `{q}` is an engine of its own. One without is another address for the named engine."""
    return "endpoint" if "{q}" in (settings.endpoint or "") else settings.engine


def question(settings: Search, query: str, count: int) -> Question:
    engine, key = engine_of(settings), (settings.api_key or "").strip()
    if engine == "endpoint":
        if "{q}" not in (address := settings.endpoint or ""):
            raise Failed("search.endpoint must be an address with {q} in it. Ask the owner to set it.")
    else:
        usual, mark, parameters = ADDRESSES[engine].partition("?")
        address = settings.endpoint or usual
        address += ("&" if mark and mark in address else mark) + parameters
    url = address.replace("{q}", quote(query, safe="")).replace("{count}", str(count))
    bearer = {"Authorization": f"Bearer {key}"} if key else {}
    if engine == "tavily":
        return Question(url, bearer or {"X-Tavily-Access-Mode": "keyless"}, {"query": query, "max_results": count})
    if engine == "brave":
        if not key:
            raise Failed("Brave needs a key. Ask the owner to set search.api_key, or another search.engine.")
        return Question(url, {"X-Subscription-Token": key, "Accept": "application/json"})
    return Question(url, bearer if engine == "endpoint" else {})


def hits_in(answer: Fetched, engine: str) -> list[Hit]:
    other = "Try again later, or ask the owner to set another search.engine."
    if answer.status in (401, 403, 422) and engine not in ("bing", "duckduckgo"):
        also = ", and that a SearXNG has the json format switched on" * (engine == "endpoint")
        raise Failed(
            f"The search engine ({engine}) refused the request with HTTP {answer.status}. "
            f"Ask the owner to check search.api_key{also}."
        )
    if answer.status != 200:
        why = "is blocking or limiting this machine" if answer.status in (202, 403, 429, 432, 433) else "failed"
        raise Failed(f"The search engine ({engine}) {why}: HTTP {answer.status}. {other}")
    read: Callable[[bytes], list[Hit] | None] = {"bing": _rss, "duckduckgo": _duckduckgo}.get(engine, _json)
    hits = (_rss if answer.body.lstrip().startswith((b"<?xml", b"<rss")) else read)(answer.body)
    if hits is None:
        raise Failed(f"The search engine ({engine}) sent no list of results, and may be blocking this machine. {other}")
    return [hit for hit in hits if hit.url.startswith(("http://", "https://"))]


def _rss(body: bytes) -> list[Hit] | None:
    from xml.etree import ElementTree

    try:
        channel = ElementTree.fromstring(body.strip()).find("channel")
    except ElementTree.ParseError, ValueError, LookupError:
        return None
    if channel is None:
        return None
    return [
        Hit(*(item.findtext(name, "").strip() for name in ("title", "link", "description")))
        for item in channel.iter("item")
    ]


def _duckduckgo(body: bytes) -> list[Hit] | None:
    from selectolax.lexbor import LexborHTMLParser

    page, hits = LexborHTMLParser(body), []
    for result in page.css(".result:not(.result--ad)"):
        if link := result.css_first("a.result__a"):
            target, snippet = link.attributes.get("href") or "", result.css_first(".result__snippet")
            target = parse_qs(target.partition("?")[2]).get("uddg", [target])[0]
            hits.append(Hit(link.text(), target, snippet.text() if snippet else ""))
    return hits if hits or page.css_first(".no-results, .result--no-result") else None


def _json(body: bytes) -> list[Hit] | None:
    try:
        answer = msgspec.json.decode(body)
    except ValueError, RecursionError:
        return None
    match answer:
        case {"results": [], "unresponsive_engines": [_, *_]}:  # SearXNG, blocked by the engines behind it
            return None
        case {"web": {"results": list(items)}}:  # Brave, which marks the query's words up
            return [Hit(_bare(hit.title), hit.url, _bare(hit.snippet)) for hit in _hits(items)]
        case {"type": "search"}:  # Brave leaves `web` out when it found nothing
            return []
        case {"results": list(items)} | {"items": list(items)} | list(items):
            return _hits(items) or (None if items else [])
    return None


def _hits(items: list[object]) -> list[Hit]:
    names = (("title", "name"), ("url", "link", "href"), ("content", "description", "snippet"))
    records = (item for item in items if isinstance(item, dict))
    hits = (Hit(*(str(next(filter(None, map(item.get, each)), "")) for each in names)) for item in records)
    return [hit for hit in hits if hit.url]


def _bare(text: str) -> str:
    return html.unescape(re.sub("</?strong>", "", text))
