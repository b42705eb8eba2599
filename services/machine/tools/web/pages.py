"""From a response to the text that an agent gets."""

import asyncio
import re
import sys
from contextlib import suppress

from services.lib.net.safe_http import Fetched
from services.lib.tools import Failed
from services.machine.tools.web.charsets import codec_of

CONVERT_SEC = 10


def media_type(fetched: Fetched) -> str:
    return fetched.headers.get("content-type", "").partition(";")[0].strip().lower()


async def text_of(fetched: Fetched, mode: str) -> str:
    kind, body = media_type(fetched), fetched.body
    is_html = "html" in kind or (not kind and re.search(rb"(?i)<(!doctype )?html", body[:1024]) is not None)
    codec = codec_of(body, fetched.headers.get("content-type", ""), is_html or "xml" in kind)
    text = await asyncio.to_thread(body.decode, codec, "replace")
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
