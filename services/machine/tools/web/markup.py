"""Turns HTML into text or links.

It runs as a process of its own, which can be stopped: a page of a million nested tags keeps a parser busy for hours.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urljoin

from selectolax.lexbor import LexborHTMLParser, LexborNode

_HIDDEN = {"head", "script", "style", "noscript", "template", "svg", "iframe", "select", "-comment"}
_BLOCKS = re.compile(
    "p|div|section|article|main|header|footer|nav|aside|blockquote|ul|ol|dl|dt|dd|table|caption|tr|form|figure"
    "|figcaption|details|summary|address|pre|hr|br|li|h[1-6]"
)
_MARKS = {"li": "- "} | {f"h{level}": "#" * level + " " for level in range(1, 7)}


def as_text(page: LexborHTMLParser) -> str:
    title = page.css_first("head > title")
    heading = [f"Title: {_collapse_spaces(title.text())}"] if title else []
    return "\n".join([*heading, *(_lines(page.body) if page.body else ())])


def _lines(body: LexborNode) -> Iterator[str]:
    line: list[str] = []
    mark = ""
    todo: list[LexborNode | None] = [None, body]  # None ends a block.
    while todo:
        node = todo.pop()
        tag = node.tag or "" if node else "br"
        if node and (tag in _HIDDEN or (tag != "-text" and "hidden" in node.attributes)):
            continue
        is_block = _BLOCKS.fullmatch(tag)
        if is_block:
            if text := _collapse_spaces("".join(line)).strip("| "):
                yield mark + text
                mark = ""
            line = []
            mark = _MARKS.get(tag, mark) if node else ""
        if not node:
            continue
        if tag == "pre":
            yield f"```\n{node.text().strip('\n')}\n```"
        elif tag == "-text":
            line.append(node.text_content or "")
        elif tag == "img":
            line.append(f" {node.attributes.get('alt') or ''} ")
        else:
            if tag in ("td", "th"):
                line.append(" | ")
            if is_block:
                todo.append(None)
            todo += reversed(list(node.iter(include_text=True)))


def as_links(page: LexborHTMLParser, url: str) -> str:
    if base := page.css_first("base[href]"):
        url = _joined(url, base) or url
    links: dict[str, str] = {}
    for link in page.css("a[href]"):
        target = _joined(url, link)
        if target.startswith(("http://", "https://", "mailto:")):
            links[target] = links.get(target) or _collapse_spaces(link.text())[:200]
    return "\n".join(f"{target} {text}".rstrip() for target, text in links.items())


def _joined(url: str, link: LexborNode) -> str:
    target = (link.attributes.get("href") or "").strip()
    with suppress(ValueError):
        return "" if target.startswith("#") else urljoin(url, target).replace(" ", "%20")
    return ""


def _collapse_spaces(text: str) -> str:
    return " ".join(text.split())


def main(mode: str) -> None:
    """Reads the page's address on one line, then the page in UTF-8."""
    url = sys.stdin.buffer.readline().decode().strip()
    page = LexborHTMLParser(sys.stdin.buffer.read())
    sys.stdout.buffer.write((as_links(page, url) if mode == "links" else as_text(page)).encode())


if __name__ == "__main__":
    main(sys.argv[1])
