"""Takes secrets out of what goes into a record, and bounds its size."""

import functools
import itertools
import re
from typing import Any

MASK = "[redacted]"
MAX_TEXT = 8192
MAX_TOTAL = 128 << 10
LEAST_ROOM = 40
MAX_NAME = 80
MAX_ITEMS = 100
MAX_DEPTH = 6

_NAME = r"(?:secret|token|passw(?:or)?d|passphrase|api[_-]?key|access[_-]?key|private[_-]?key|credentials?|cookie)"
_SECRET_NAME = re.compile(rf"(?:{_NAME}|authorization)$", re.IGNORECASE)
# Shell syntax is no part of a value, or a command could hide from the record by posing as a secret.
_VALUE = r"""(?:"[^"\n`(;|]*"|'[^'\n`(;|]*'|["']?(?!\$\()[^\s"'&;,`(|<>]+)"""
# Each pattern runs only on text that holds one of its clues, which is far cheaper to find.
_PATTERNS = [
    (
        ("private key",),
        re.compile(r"()-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:\s|\\n|[\w+/=]{16,}|(?<=\n)[\w+/=:, -]+(?=\r?\n))*"),
    ),
    (
        ("hwk_", "hwb_", "sk-", "sk_", "gh", "github_pat_", "glpat-", "xox", "akia", "aiza", "npm_", "pypi-", "eyj"),
        re.compile(
            r"()\b(?:(?:hw[kb]_|sk-|sk_live_|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|AIza|npm_|pypi-)[\w-]{20,}"
            r"|AKIA[A-Z0-9]{16}|(?<!-)eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]*)"
        ),
    ),
    (("curl",), re.compile(r"""( (?:-u|--user) *["']?[\w.@-]+:)[^\s"';|`(]+""")),
    (("_key",), re.compile(rf"([A-Z0-9]_KEY ?= ?){_VALUE}")),
    (("://",), re.compile(r"(://[^\s/:@]*:)[^\s/@]+(?=@)")),
    (
        ("authorization", "bearer"),
        re.compile(r"""(authorization["']?: *["']?(?:\w+ +)?|bearer +(?=\S{16}))[^\s"';|`(]+""", re.IGNORECASE),
    ),
    (
        ("secret", "token", "pass", "key", "credential", "cookie"),
        re.compile(rf"""({_NAME}(?:_key)?["']? ?[=:] ?|--{_NAME} )(?![=(]){_VALUE}""", re.IGNORECASE),
    ),
]


def redact_text(text: str, limit: int = MAX_TEXT) -> str:
    # A secret that straddles the cut is still recognised in the margin.
    kept = _masked_cached(text) if len(text) <= MAX_NAME else _masked(text[: limit + 256])
    return f"{kept[:limit]}… ({len(text)} characters)" if len(text) > limit else kept


def _masked(text: str) -> str:
    lower = text.lower()
    for clues, pattern in _PATTERNS:
        for clue in clues:
            if clue in lower:
                text = pattern.sub(rf"\1{MASK}", text)
                break
    return text


_masked_cached = functools.lru_cache(1024)(_masked)  # The same short texts come in call after call.


def redact(value: Any, depth: int = MAX_DEPTH, room: int = MAX_TOTAL) -> Any:
    """The items of a container share its room evenly, so that a long one can't push another out of the record."""
    if isinstance(value, str):
        return redact_text(value, min(room, MAX_TEXT))
    if isinstance(value, bytes):
        return f"({len(value)} bytes)"
    if not isinstance(value, dict | list | tuple):
        return value
    room //= min(len(value), MAX_ITEMS) or 1
    if not depth or room < LEAST_ROOM:
        return f"… ({len(value)} items)"
    if isinstance(value, dict):
        members = itertools.islice(value.items(), MAX_ITEMS)
        return {redact_text(str(name), MAX_NAME): _member(str(name), each, depth, room) for name, each in members}
    return [redact(each, depth - 1, room) for each in value[:MAX_ITEMS]]


def _member(name: str, value: Any, depth: int, room: int) -> Any:
    if isinstance(value, str) and _SECRET_NAME.search(name[-40:]):
        return MASK
    if isinstance(value, str) and name == "command" and depth == MAX_DEPTH:  # Padding must not hide its end.
        return redact_text(value, MAX_TOTAL)
    return redact(value, depth - 1, room)
