"""The tools `web_search` and `fetch_page`."""

import asyncio
from typing import Annotated, Literal
from urllib.parse import urlsplit

from bus_schema.calls import Image
from services.lib.net.safe_http import AddressRules, fetch
from services.lib.runtime.text import one_line
from services.lib.tools import Args, Call, Failed, Invalid, Part, about, bind, tool
from services.lib.tools.paging import excerpt
from services.machine.tools.context import Machine
from services.machine.tools.web.engines import build_request, engine_of, hits_in
from services.machine.tools.web.pages import media_type, text_of

AT_ONCE = 8
MAX_PAGE_BYTES = 10 << 20
MAX_IMAGE_BYTES = 3 << 20
MAX_ANSWER_BYTES = 2 << 20
IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class SearchArgs(Args):
    query: Annotated[str, about("What to look for", max_length=400)]
    count: Annotated[int, about("How many results", ge=1, le=20)] = 8


class FetchArgs(Args):
    url: str
    mode: Literal["text", "html", "links"] = "text"
    offset: Annotated[int, about("In characters", ge=0)] = 0


def _rules(machine: Machine, *also: str) -> AddressRules:
    settings = machine.settings.now
    return AddressRules(
        (*also, *settings.search.allow_addresses),
        closed_ports=() if machine.joined else (settings.gateway.port, settings.shell_hub.port, settings.console.port),
        closed_urls=tuple(filter(None, (settings.gateway.public_url, settings.shell_hub.public_url))),
        hint="The owner can list it under search.allow_addresses.",
    )


def _slots(machine: Machine) -> asyncio.Semaphore:
    return asyncio.Semaphore(AT_ONCE)


@tool("web", read_only=True, idempotent=True, open_world=True)
async def web_search(args: SearchArgs, call: Call, machine: Machine) -> str:
    """Searches the web. Gives titles, addresses and snippets."""
    if not args.query.strip():
        raise Invalid("The query is empty. Say what to look for.")
    settings = machine.settings.now.search
    query = build_request(settings, args.query, args.count)
    # The owner chose the engine's address, so it may be a private one.
    rules = _rules(machine, urlsplit(query.url).netloc)
    async with machine.shared(_slots):
        try:
            answer = await fetch(query.url, rules, headers=query.headers, json=query.json, max_bytes=MAX_ANSWER_BYTES)
        except Invalid:  # Its message quotes the address, which may hold a key.
            problem = "The search engine's address is no http(s) URL."
            raise Failed(f"{problem} Ask the owner to check search.endpoint.") from None
        hits = await asyncio.to_thread(hits_in, answer, engine_of(settings))
    lines = (
        f"{number}. {one_line(hit.title, 150)}\n{one_line(hit.url, 2000)}\n{one_line(hit.snippet, 300)}".rstrip()
        for number, hit in enumerate(hits[: args.count], 1)
    )
    return "\n".join(lines) or "No results. Try other words."


@tool("web", read_only=True, idempotent=True, open_world=True)
async def fetch_page(args: FetchArgs, call: Call, machine: Machine) -> str | Image:
    """Reads a web page as text, HTML or a list of links. Runs no JavaScript."""
    async with machine.shared(_slots):
        fetched = await fetch(args.url, _rules(machine), max_bytes=MAX_PAGE_BYTES)
        if fetched.status >= 300:
            step = "Try again later." if fetched.status == 429 or fetched.status >= 500 else "Check the address."
            raise Failed(f"{one_line(fetched.url, 300)} answered HTTP {fetched.status}. {step}")
        if media_type(fetched) in IMAGES and len(fetched.body) <= MAX_IMAGE_BYTES:
            return Image(fetched.body, media_type(fetched))
        text = await text_of(fetched, args.mode)
    return excerpt(text, args.offset) or f"The page has no {args.mode}. It may need JavaScript, which is not run."


async def install(machine: Machine) -> None:
    def offer() -> None:
        tools = bind(machine, web_search, fetch_page) if machine.settings.now.search.enabled else []
        machine.toolbox.put("web", Part(tools))

    offer()
    machine.settings.on_change(offer)
