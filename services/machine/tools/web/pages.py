"""Turns a response into the text that an agent gets."""

import asyncio
import re
import sys
from contextlib import suppress

import webencodings  # type: ignore[import-untyped]

from services.lib.net.safe_http import Fetched
from services.lib.tools import Failed

CONVERT_SEC = 10
HEAD_BYTES = 8192
# selectolax finds declarations too, but takes any of Python's codecs, and `punycode` needs hours for a large page.
_IN_MARKUP = re.compile(r"""<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=\s*["']?([\w.:-]+)""", re.I | re.A)
_IN_HEADER = re.compile(r"""charset *= *["']?([\w.:-]+)""", re.I)
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)


def media_type(fetched: Fetched) -> str:
    return fetched.headers.get("content-type", "").partition(";")[0].strip().lower()


def _decode(fetched: Fetched, is_markup: bool) -> str:
    """Goes by the byte order mark, else the header, else the page's own declaration, else UTF-8."""
    head = _COMMENT.sub("", fetched.body[:HEAD_BYTES].decode("latin-1")) if is_markup else ""
    # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    declared = [name for name in _encodings(_IN_MARKUP, head) if not name.startswith("utf-16")]
    name = [*_encodings(_IN_HEADER, fetched.headers.get("content-type", "")), *declared, "utf-8"][0]
    # Browsers read GBK as its superset, and Python's codec does not.
    return str(webencodings.decode(fetched.body, "gb18030" if name == "gbk" else name)[0])


def _encodings(pattern: re.Pattern[str], text: str) -> list[str]:
    known = filter(None, map(webencodings.lookup, pattern.findall(text)))
    return [encoding.name for encoding in known if encoding.name != "replacement"]


async def text_of(fetched: Fetched, mode: str) -> str:
    kind = media_type(fetched)
    body = fetched.body
    is_html = "html" in kind or (not kind and re.search(rb"(?i)<(!doctype )?html", body[:1024]) is not None)
    text = await asyncio.to_thread(_decode, fetched, is_html or "xml" in kind)
    if is_html:
        return text if mode == "html" else await _converted(text, fetched.url, mode)
    if "\0" in text[:8192] or re.match(r"(image|audio|video|font)/(?!svg)|application/(pdf|zip|gzip)", kind):
        raise Failed(f"This is {kind[:60] or 'binary data'} ({len(body)} bytes), not text. Download it with a command.")
    return "\n".join(dict.fromkeys(re.findall(r"""https?://[^\s<>"')\]]+""", text))) if mode == "links" else text


async def _converted(html: str, url: str, mode: str) -> str:
    pipe = asyncio.subprocess.PIPE
    command = (sys.executable, "-P", "-m", f"{__package__}.markup", mode)
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL)
    try:
        with suppress(TimeoutError):
            text, _ = await asyncio.wait_for(process.communicate(f"{url}\n{html}".encode()), CONVERT_SEC)
            if process.returncode == 0:
                return text.decode()
        raise Failed(f"The page's HTML could not be read within {CONVERT_SEC} s. Try another page.")
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
