"""From a response to the text that an agent gets."""

import asyncio
import codecs
import re
import sys
from contextlib import suppress

from services.safe_http import Fetched
from services.toolkit import Failed

CONVERT_SEC = 10

_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def media_type(fetched: Fetched) -> str:
    return fetched.headers.get("content-type", "").partition(";")[0].strip().lower()


async def text_of(fetched: Fetched, mode: str) -> str:
    kind, body = media_type(fetched), fetched.body
    charset = re.search(r"""charset=["']?([\w.:-]+)""", fetched.headers.get("content-type", ""), re.IGNORECASE)
    if body.startswith(_MARKS):
        body = codecs.BOM_UTF8 + body.decode("utf-8-sig" if body[0] == 0xEF else "utf-16", "replace").encode()
    elif charset:
        with suppress(LookupError, UnicodeError):
            # The mark makes the parser pass over a <meta> that says otherwise.
            body = codecs.BOM_UTF8 + body.decode(charset[1], "replace").encode(errors="replace")
    if "html" in kind or (not kind and b"<html" in body[:1024].lower()):
        body = await _converted(body, fetched.url, mode)
    elif b"\0" in body[:8192] or re.match(r"(image|audio|video|font)/(?!svg)|application/(pdf|zip|gzip)", kind):
        raise Failed(
            f"This is {kind[:60] or 'binary data'} ({len(fetched.body)} bytes), not text. Download it with a command."
        )
    elif mode == "links":
        body = b"\n".join(dict.fromkeys(re.findall(rb"""https?://[^\s<>"')\]]+""", body)))
    return body.decode("utf-8-sig", "replace")


async def _converted(html: bytes, url: str, mode: str) -> bytes:
    pipe = asyncio.subprocess.PIPE
    command = (sys.executable, "-P", "-m", f"{__package__}.markup", mode)
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL)
    try:
        with suppress(TimeoutError):
            text, _ = await asyncio.wait_for(process.communicate(f"{url}\n".encode() + html), CONVERT_SEC)
            if process.returncode == 0:
                return text
        raise Failed(f"The page's HTML could not be read within {CONVERT_SEC} s. Try another page.")
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
