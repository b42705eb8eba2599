"""Replaces text whatever its line ends, and shows the difference. This module does no I/O."""

import difflib
import io
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice

from services.lib.runtime.text import one_line
from services.lib.tools import Invalid
from services.machine.fs.hunks import CONTEXT_LINES, write_hunks
from services.machine.fs.line_diff import edits, marked_lines
from services.machine.fs.text import (
    encoded_like,
    find_lookalike,
    may_have_pairs,
    name_lookalikes,
    readable,
    splits_pair,
)

MAX_DIFF = 4000
CONTEXT_LENGTH = 600
MAX_RESULT = 64 << 20
CUT = "\n… the rest of the change is not shown"
_ENDING = re.compile("\r?\n")


def line_ending(text: str, near: int) -> str:
    """Returns the ending of the line at this position, or else of the line before."""
    at = text.find("\n", near)
    at = text.rfind("\n") if at < 0 else at
    if at < 0:
        return "\r" if "\r" in text else "\n"
    return "\r\n" if text[max(at - 1, 0) : at] == "\r" else "\n"


def addition(text: str, more: str, shown: str) -> str:
    """Returns `more` with the line ends and the encoding of the text that it follows."""
    ending = line_ending(text, len(text))
    return encoded_like(more if ending == "\n" else _ENDING.sub(ending, more), text, shown)


def replace(text: str, old: str, new: str, every: bool, shown: str) -> tuple[str, int]:
    """Returns the new text, and how many places changed."""
    if not old:
        raise Invalid("`old` is empty. Give the text to replace, or use write_file.")
    if "\r" in text and "\n" not in text:
        old, new = _ENDING.sub("\n", old), _ENDING.sub("\n", new)
        text, count = replace(text.replace("\r", "\n"), old.replace("\r", "\n"), new.replace("\r", "\n"), every, shown)
        return text.replace("\n", "\r"), count
    # A request that differs only in line ends is about them, so it is taken literally.
    literal = old.endswith("\r") or old.replace("\r", "") == new.replace("\r", "")
    if not literal and ("\r\n" in text or "\r\n" in old):
        old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    adapts = not literal and "\r\n" in text
    plain = readable(text.replace("\r\n", "\n") if adapts else text)
    forms = (old, unicodedata.normalize("NFC", old), unicodedata.normalize("NFD", old))
    old = next((form for form in forms if form in plain), old)
    count = _require_match(plain, old, every, shown)
    if len(text) + count * (len(new) - len(old)) > MAX_RESULT:
        raise Invalid(f"{shown} would grow past {MAX_RESULT >> 20} MiB. Use a command for a change of that size.")
    new = encoded_like(new, text, shown)
    dropped = [found.start() - index for index, found in enumerate(re.finditer("\r\n", text))] if adapts else []
    pieces = []
    done = 0
    paired = may_have_pairs(text)
    for at in _positions(plain, old):
        start, end = (place + bisect_left(dropped, place) for place in (at, at + len(old)))
        if paired and splits_pair(text, start):
            line = text.count("\n", 0, start) + 1
            raise Invalid(
                f"{shown} is not UTF-8, and in line {line} `old` may start inside a two-byte letter. "
                "Add the text before the place you mean, or convert the file to UTF-8 first."
            )
        pieces += [text[done:start], _with_endings(new, text, start, end) if adapts and "\n" in new else new]
        done = end
    return "".join([*pieces, text[done:]]), count


def _positions(text: str, old: str) -> Iterator[int]:
    at = text.find(old)
    while at >= 0:
        yield at
        at = text.find(old, at + len(old))


def _require_match(text: str, old: str, every: bool, shown: str) -> int:
    count = text.count(old)
    if not count:
        raise Invalid(f"`old` was not found in {shown}. {_nearest(text, old)}")
    if not every and (count > 1 or text.find(old, text.find(old) + 1) >= 0):
        lines = ", ".join(str(text.count("\n", 0, at) + 1) for at in islice(_positions(text, old), 8))
        raise Invalid(
            f"`old` is not unique in {shown}: it occurs {max(count, 2)} times (line {lines}). "
            "Add the text around the one you mean, or pass all: true."
        )
    return count


def _nearest(text: str, old: str) -> str:
    if span := find_lookalike(text, old):
        start, end = span
        line = text.count("\n", 0, start) + 1
        true = text[start : min(end, start + 1500)]
        return f"Quotes, dashes and spaces count.{name_lookalikes(true, old)} The text in line {line}:\n{true}"
    wanted = [line.strip() for line in old.split("\n") if line.strip()]
    lines = text.split("\n", 20_000)[:20_000]
    bare = [line.strip()[:200] for line in lines]
    first = wanted[0][:200] if wanted else ""
    close = [first] if first in bare else difflib.get_close_matches(first, bare[:3000], n=1)
    if not first or not close:
        return "Read the file again, and copy the text exactly."
    at = bare.index(close[0])
    excerpt = "\n".join(lines[at : at + min(old.count("\n") + 1, 20)])[:1500]
    return f"Spaces and tabs count.{name_lookalikes(excerpt, old)} The nearest text, from line {at + 1}:\n{excerpt}"


def _with_endings(new: str, text: str, start: int, end: int) -> str:
    """Each line keeps the ending that it had; an added one gets its neighbour's."""
    endings = _ENDING.findall(text, start, end)
    was = _ENDING.split(text[start:end])
    lines = new.split("\n")
    same = 0  # This counts the unchanged lines at the end.
    while same < min(len(endings), len(lines) - 1) and was[-2 - same] == lines[-2 - same]:
        same += 1
    head = endings[: len(endings) - same]
    wanted = len(lines) - 1 - same
    filler = head[-1] if head else line_ending(text, start)
    endings = (head + [filler] * wanted)[:wanted] + endings[len(head) :]
    return "".join(line + ending for line, ending in zip(lines, [*endings, ""], strict=True))


def diff(before: str, after: str, shown: str, limit: int = MAX_DIFF) -> str:
    """Returns a unified diff of at most about `limit` characters, in time that follows the files' size."""
    same_start = _shared(before, after, min(len(before), len(after)))
    same_end = _shared(before, after, min(len(before), len(after)) - same_start, from_end=True)
    start, end = _context_start(before, same_start), _context_end(before, len(before) - same_end)
    parts = [text[start : len(text) - (len(before) - end)] for text in (before, after)]
    opening = "…" if start > 0 and before[start - 1] != "\n" else ""
    closing = "" if end == len(before) or before[end - 1] == "\n" else "…\n"
    shortened = [opening + (part + closing if len(part) <= limit else f"{part[:limit]}…\n") for part in parts]
    old, new = (io.BytesIO(part.encode(errors="surrogatepass")).readlines() for part in _plain_endings(shortened))
    hunks = io.BytesIO()
    write_hunks(marked_lines(old, new, edits(old, new)), hunks, io.BytesIO(), before.count("\n", 0, start))
    name = one_line(shown, 300)
    text = f"--- {name}\n+++ {name}\n{readable(hunks.getvalue().decode(errors='surrogatepass'))}".removesuffix("\n")
    return text[:limit] + CUT if max(map(len, [text, *parts])) > limit else text


def _plain_endings(texts: list[str]) -> list[str]:
    """A CR is left out only where every line of both texts has one, since it is then no part of the change."""
    if not any("\n" in text for text in texts):
        return [text.replace("\r", "\n") for text in texts]
    if all(text.count("\n") == text.count("\r\n") + text.endswith("…\n") for text in texts):
        return [text.replace("\r\n", "\n") for text in texts]
    return texts


def _shared(a: str, b: str, most: int, from_end: bool = False) -> int:
    """Says how many characters they begin or end with alike."""

    def piece(text: str, at: int, length: int) -> str:
        return text[len(text) - at - length : len(text) - at] if from_end else text[at : at + length]

    same = 0
    length = 1 << 16
    while length:
        if same + length <= most and piece(a, same, length) == piece(b, same, length):
            same += length
        else:
            length //= 2
    return same


def _context_start(text: str, at: int) -> int:
    """Goes back a few lines from `at`, or in very long lines a few hundred characters."""
    lowest = max(at - CONTEXT_LENGTH, 0)
    *earlier, _ = text[lowest:at].rsplit("\n", CONTEXT_LINES + 1)
    return lowest + len(earlier[0]) + 1 if earlier and (lowest or len(earlier) > CONTEXT_LINES) else lowest


def _context_end(text: str, at: int) -> int:
    following = text[at : at + CONTEXT_LENGTH]
    lines = following.split("\n", CONTEXT_LINES + 1)
    return at + len(following) - (len(lines[-1]) if len(lines) > CONTEXT_LINES + 1 else 0)
