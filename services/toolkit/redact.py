"""Takes secrets out of what goes into a record, and bounds its size."""

import re
from typing import Any

MASK = "[redacted]"
MAX_TEXT = 8192
MAX_ITEMS = 100
MAX_DEPTH = 6
SHORTEST_SECRET = len("://:x@")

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
            r"|AKIA[A-Z0-9]{16}|eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]*)"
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
    if len(text) < SHORTEST_SECRET:
        return text
    # A secret that straddles the cut is still recognised in the margin.
    kept = text[: limit + 256]
    lower = kept.lower()
    for clues, pattern in _PATTERNS:
        for clue in clues:
            if clue in lower:
                kept = pattern.sub(rf"\1{MASK}", kept)
                break
    return f"{kept[:limit]}… ({len(text)} characters)" if len(text) > limit else kept


def redact(value: Any, depth: int = MAX_DEPTH) -> Any:
    if isinstance(value, str):
        return redact_text(value)
    if isinstance(value, bytes):
        return f"({len(value)} bytes)"
    if not isinstance(value, dict | list | tuple):
        return value
    if not depth:
        return "…"
    if isinstance(value, dict):
        return {
            redact_text(str(name), 200): MASK if _is_secret(str(name), each) else redact(each, depth - 1)
            for name, each in list(value.items())[:MAX_ITEMS]
        }
    return [redact(each, depth - 1) for each in value[:MAX_ITEMS]]


def _is_secret(name: str, value: Any) -> bool:
    return isinstance(value, str) and bool(_SECRET_NAME.search(name[-40:]))
