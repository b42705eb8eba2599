"""Turns a file's bytes into text and back, such that every byte that an edit does not name survives."""

import codecs
import re
import unicodedata
from typing import NamedTuple

from services.lib.tools import Invalid

SNIFF_BYTES = 8192
CONTINUING = bytes(range(0x80, 0xC0))
"""These bytes follow the first of a UTF-8 letter."""
_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_INVALID_BYTE = re.compile("[\ud800-\udfff]")
_INVALID_PAIR = re.compile("[\udc80-\udcff]{2}")
_BEYOND_ASCII = re.compile("[^\x00-\x7f\udc80-\udcff]")
_SHOWN = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)}
_STORED = {ord(letter): code for code, letter in _SHOWN.items()}
_LOOKALIKES = {
    "'": "\u2018\u2019\u201a\u201b\u2032\u02bc",
    '"': "\u201c\u201d\u201e\u201f\u2033\xab\xbb",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2212",
    " ": "\xa0\u2002\u2003\u2007\u2009\u200a\u202f\u3000",
    "...": "\u2026",
    "": "\xad\u200b\u200e\u200f\u2060\ufeff",
}
_PLAIN = {mark: plain for plain, marks in _LOOKALIKES.items() for mark in marks}
_ODD_MARK = re.compile(f"[{''.join(_PLAIN)}]")
NOT_UTF8 = "not UTF-8: other bytes are shown as Windows-1252, and edits keep them"


class Encoding(NamedTuple):
    mark: bytes = b""
    codec: str = "utf-8"

    @classmethod
    def of(cls, head: bytes) -> Encoding:
        return next((cls(mark, codec) for mark, codec in _MARKS if head.startswith(mark)), cls())

    @property
    def is_wide(self) -> bool:
        return self.codec != "utf-8"

    def decode(self, data: bytes, shown: str) -> str:
        """A byte that is not UTF-8 becomes a surrogate, which `encode` turns into that byte again."""
        try:
            return data[len(self.mark) :].decode(self.codec, self._errors)
        except UnicodeDecodeError as error:
            raise Invalid(f"{shown} starts as {self.codec} but is not ({error.reason}). Convert it first.") from None

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.codec, self._errors)

    @property
    def _errors(self) -> str:
        return "strict" if self.is_wide else "surrogateescape"


def text_of(data: bytes) -> str | None:
    """Returns None for what is binary, or is not in the encoding that it starts in."""
    try:
        return None if is_binary(data) else Encoding.of(data).decode(data, "")
    except Invalid:
        return None


def is_binary(head: bytes) -> bool:
    return b"\0" in head[:SNIFF_BYTES] and not Encoding.of(head).is_wide


def require_text(head: bytes, shown: str) -> None:
    if is_binary(head):
        raise Invalid(
            f"{shown} is binary, or UTF-16 without a byte order mark: it has NUL bytes. "
            "Use file_info, or a command that reads its format."
        )


def has_invalid_bytes(text: str) -> bool:
    return not text.isascii() and bool(_INVALID_BYTE.search(text))


def readable(text: str) -> str:
    """Shows each invalid byte as one letter, so that positions stay the same."""
    return text.translate(_SHOWN) if has_invalid_bytes(text) else text


def find_lookalike(text: str, typed: str) -> tuple[int, int] | None:
    """Returns the span that differs from `typed` only in its kinds of quotes, dashes and spaces, or in unseen marks."""
    wanted, plain = (_ODD_MARK.sub(lambda found: _PLAIN[found[0]], each) for each in (typed, text))
    start = plain.find(wanted)
    if start < 0 or not wanted:
        return None
    end = start + len(wanted)
    for found in _ODD_MARK.finditer(text):
        if found.start() >= end:
            break
        shift = 1 - len(_PLAIN[found[0]])
        if found.start() < start or (found.start() == start and shift > 0):
            start = max(start + shift, found.start())
        end = max(end + shift, found.end())
    return start, end


def name_lookalikes(true: str, typed: str) -> str:
    """Returns a sentence on the spaces, quotes, dashes and unseen marks that were not copied, if there are any."""
    missed = [each for each in sorted(set(true) - set(typed)) if not each.isascii()]
    odd = [each for each in missed if unicodedata.category(each) in ("Zs", "Cf", "Pi", "Pf", "Pd") or each in _PLAIN]
    names = ", ".join(f"U+{ord(each):04X} ({unicodedata.name(each).lower()})" for each in odd[:4])
    return f" It has {names}." if names else ""


def is_legacy(text: str) -> bool:
    """Tells another encoding from UTF-8 with a few bad bytes. In Shift JIS or GBK some pairs are UTF-8 by chance."""
    if not has_invalid_bytes(text):
        return False
    return len(text.encode("utf-8", "ignore").decode()) * 2 < len(text) + len(text.encode("ascii", "ignore"))


def may_have_pairs(text: str) -> bool:
    """Says whether it could be Shift JIS, GBK or Big5, where a letter's second byte can look like ASCII."""
    return is_legacy(text) and bool(_INVALID_PAIR.search(text))


def splits_pair(text: str, at: int) -> bool:
    if not "@" <= text[at] <= "~":
        return False
    start = at
    while start and not text[start - 1].isascii():
        start -= 1
    return len(Encoding().encode(text[start:at])) % 2 == 1


def encoded_like(new: str, text: str, shown: str) -> str:
    """Returns `new` in the one-byte encoding of `text`, if that is what it has."""
    if new.isascii() or not is_legacy(text):
        return new
    stored = new.translate(_STORED)
    if beyond := _BEYOND_ASCII.search(stored):
        raise Invalid(
            f"{shown} is not UTF-8, and Windows-1252 has no {beyond[0]!r}. "
            "Leave that out, or convert the file to UTF-8 first."
        )
    return stored
