"""Which encoding a page is in, as a browser would judge it."""

import codecs
import re

_IN_HEADER = re.compile(r"""charset *= *["']?([\w.:-]+)""", re.IGNORECASE)
_IN_MARKUP = re.compile(rb"""<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)
_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)
HEAD_BYTES = 8192

# Python has more codecs, and some (`punycode`) take hours for a large page.
_OF_THE_WEB = re.compile(r"utf-(8|16)|cp\d|iso8859|iso2022_jp|koi8|mac-|euc_|gb|big5|shift_jis|ascii|tis-620")
# Pages use the letters of these larger sets under the names of the smaller ones.
_LARGER = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "iso8859-11": "cp874",
    "tis-620": "cp874",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "cp950",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
_ALIASES = {"windows-874": "cp874", "windows-31j": "cp932", "x-sjis": "cp932", "iso-8859-8-i": "iso8859-8"}


def codec_of(body: bytes, content_type: str, is_markup: bool) -> str:
    """By its byte order mark, else its header, else its own declaration, else UTF-8."""
    if body.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if (found := _IN_HEADER.search(content_type)) and (codec := _named(found[1])):
        return codec
    labels = _IN_MARKUP.findall(_COMMENT.sub(b"", body[:HEAD_BYTES])) if is_markup else []
    declared = (_named(label.decode()) for label in labels)
    # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    return next((codec for codec in declared if codec and not codec.startswith("utf-16")), "utf-8")


def _named(label: str) -> str:
    try:
        name = codecs.lookup(_ALIASES.get(label.lower(), label)).name
    except LookupError:
        return ""
    return _LARGER.get(name, name) if _OF_THE_WEB.match(name) else ""
