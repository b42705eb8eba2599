"""The engines here are stand-ins on loopback: no real one is ever asked."""

import json

import pytest

from services.lib.config.settings import Search
from services.lib.net.safe_http import AddressRules, Fetched, fetch
from services.lib.tools import Failed
from services.machine.tools.web import pages
from services.machine.tools.web.engines import Hit, build_request, hits_in
from tests.support.system import free_port, wait_until

SETTINGS = {"search": {"allow_addresses": ["127.0.0.1"], "endpoint": f"http://127.0.0.1:{free_port()}/?q={{q}}"}}
HTML = {"Content-Type": "text/html"}
PAGE = """<title>T</title><style>p{}</style><h1>Head</h1><p>One <b>bo</b>ld
 line<script>x()</script><p hidden>no<ul><li><p>item</ul><pre>a\n  b</pre><table><tr><td>1<td>2</table>
<a href="/next?a=1&amp;b">Next</a><a href="javascript:x()"></a>"""
HIT = Hit("A & B", "https://a.example/?x=1", "About it")
RESULTS = json.dumps({"results": [{"title": HIT.title, "url": HIT.url, "content": HIT.snippet}]})
ANSWERS = {
    "bing": (
        f"<rss><channel><item><title>A &amp; B</title><link>{HIT.url}</link><description>About it</description></item>"
        "</channel></rss>",
        "<rss><channel/></rss>",
    ),
    "duckduckgo": (
        '<div class="result result--ad"><a class="result__a" href="https://ad.example">Ad</a></div><div class="result">'
        '<a class="result__a" href="//duckduckgo.com/l/?uddg=https%3A%2F%2Fa.example%2F%3Fx%3D1&amp;rut=1">'
        "A &amp; B</a>"
        '<a class="result__snippet">About <b>it</b></a></div>',
        '<div class="result result--no-result"></div>',
    ),
    "tavily": (RESULTS, '{"results": []}'),
    "brave": (
        json.dumps(
            {"web": {"results": [{"title": "A &amp; B", "url": HIT.url, "description": "About <strong>it</strong>"}]}}
        ),
        '{"type": "search"}',
    ),
    "endpoint": (RESULTS, '{"results": [], "unresponsive_engines": []}'),
}


def test_the_three_modes(bridge, site):
    site.pages["/"] = (200, HTML, PAGE)
    assert (
        bridge.call("fetch_page", url=site.url)
        == "Title: T\n# Head\nOne bold line\n- item\n```\na\n  b\n```\n1 | 2\nNext"
    )
    assert bridge.call("fetch_page", url=site.url, mode="html") == PAGE
    assert bridge.call("fetch_page", url=site.url, mode="links") == f"{site.url}/next?a=1&b Next"


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("text/html; charset=KOI8-R", "<meta charset=windows-1251>привет".encode("koi8-r")),
        ("text/html", "<meta charset=windows-1251>привет".encode("cp1251")),
        ("text/html; charset=nonsense", "привет".encode()),
        ("text/html; charset=latin1", "привет".encode("utf-16")),
        ("text/plain; charset=cp1251", "привет".encode("cp1251")),
    ],
)
def test_the_pages_own_encoding(bridge, site, kind, body):
    site.pages["/"] = (200, {"Content-Type": kind}, body)
    assert bridge.call("fetch_page", url=site.url) == "привет"


@pytest.mark.parametrize(
    ("kind", "text", "codec"),
    [
        ("text/plain; charset=ISO-8859-1", "“5 €”", "cp1252"),
        ("text/html", "<meta charset='gb2312'>镕", "gbk"),
        ("text/html", '<meta http-equiv="Content-Type" content="text/html; charset=Shift_JIS">①', "cp932"),
        ("text/html", "<!-- <meta charset=koi8-r> --><meta charset=utf-16>é", "utf-8"),
        ("application/rss+xml", '<?xml version="1.0" encoding="windows-1251"?>я', "cp1251"),
        ("text/plain", "<meta charset=koi8-r>é", "utf-8"),
        ("text/plain; charset=punycode", "plain-words", "utf-8"),
        ("text/html", "<meta charset=punycode>plain-words", "utf-8"),
        ("text/plain; charset=gbk", "𠀀", "gb18030"),
        ("text/plain; charset=iso-2022-kr", "plain", "utf-8"),
        ("text/plain; charset=unicode_escape", r"\u00e9", "utf-8"),
    ],
)
async def test_encodings_are_read_as_browsers_read_them(kind, text, codec):
    assert (
        await pages.text_of(Fetched("http://a.test", 200, {"content-type": kind}, text.encode(codec)), "html") == text
    )


def test_paging_and_failures(bridge, site):
    site.pages = {
        "/": (200, {}, "é" * 6000),
        "/gone": (404, HTML, ""),
        "/pdf": (200, {"Content-Type": "application/pdf"}, "%"),
    }
    assert bridge.call("fetch_page", url=site.url).endswith("é\n[5000 of 6000 characters. For more: offset=5000]")
    assert bridge.call("fetch_page", url=site.url, offset=5000) == "é" * 1000
    for path, word in (("/gone", "HTTP 404"), ("/pdf", "not text")):
        result = bridge.call("fetch_page", url=site.url + path)
        assert result.failed and word in result


async def test_a_page_that_keeps_the_parser_busy_is_given_up(monkeypatch):
    monkeypatch.setattr(pages, "CONVERT_SEC", 0.5)
    with pytest.raises(Failed, match="could not be read"):
        await pages.text_of(Fetched("http://a.test", 200, {"content-type": "text/html"}, b"<div>" * 2_000_000), "text")


def test_hawser_is_out_of_reach_though_loopback_is_listed(bridge):
    for port in (bridge.port, bridge.hub_port, bridge.console_port):
        assert "Hawser itself" in bridge.call("fetch_page", url=f"http://127.0.0.1:{port}/healthz")


def test_search_through_a_private_endpoint_that_fetch_page_may_not_reach(bridge, site):
    site.pages["/"] = (200, {}, RESULTS)
    bridge.configure({"search": {"endpoint": site.url + "/?q={q}&n={count}"}})
    try:
        found = wait_until(
            lambda: not (result := bridge.call("web_search", query="a&b {count}", count=3)).failed and result
        )
        assert found == f"1. A & B\n{HIT.url}\nAbout it"
        assert site.seen[-1].path == "/?q=a%26b%20%7Bcount%7D&n=3"
        assert "search.allow_addresses" in bridge.call("fetch_page", url=site.url)
    finally:
        bridge.configure(SETTINGS)
        wait_until(lambda: not bridge.call("fetch_page", url=site.url).failed)


@pytest.mark.parametrize("engine", ANSWERS)
async def test_each_engine_tells_results_from_none_and_from_a_block(site, engine):
    async def search(status, body):
        site.pages["/"] = (status, {}, body)
        request = build_request(
            Search(engine=engine, api_key="k", endpoint=site.url + "/?q={q}" * (engine == "endpoint")), "ab", 3
        )
        return hits_in(
            await fetch(request.url, AddressRules((site.host,)), headers=request.headers, json=request.json), engine
        )

    assert await search(200, ANSWERS[engine][0]) == [HIT]
    sent = site.seen[0]
    assert json.loads(sent.body) == {"query": "ab", "max_results": 3} if engine == "tavily" else "q=ab" in sent.path
    assert sent.headers["X-Subscription-Token"] == ("k" if engine == "brave" else None)
    assert sent.headers["Authorization"] == ("Bearer k" if engine in ("tavily", "endpoint") else None)
    assert await search(200, ANSWERS[engine][1]) == []
    for status, body in ((202, ""), (422, "{}"), (429, ""), (200, "<html>Are you a person?"), (200, '{"error": 1}')):
        with pytest.raises(Failed, match=engine):
            await search(status, body)
