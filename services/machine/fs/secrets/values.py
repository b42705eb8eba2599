"""Tells a plainly harmless value from any other, and makes the placeholder that stands for the others."""

import hashlib
import re

from services.machine.fs.secrets.tokens import has_secret_word, has_token, looks_random

PLACEHOLDER_PREFIX = "hawser-masked-"
MASKED_HOST = "masked.invalid"
MASKED_NUMBER = "1"

_SHIPPED_TO_BROWSERS = re.compile(r"(?:VITE|REACT_APP|VUE_APP|GATSBY|STORYBOOK|(?:NEXT_|NUXT_|EXPO_)?PUBLIC)_")
_NEVER_SHIPPED = re.compile(r"SECRET|PASS|PRIVATE")
_HOLDS_MORE = re.compile(r"[\s;][A-Z_]\w*+=|[\r\n]|://[^\s/:]*+:[^\s@]{1,200}@")
"""A stray quote or a shell's syntax can put other variables in a value, and an address can hold a password."""
_SWITCH = re.compile(r"true|false|yes|no|on|off|null|none|[01]?", re.IGNORECASE)
_MODE = re.compile(
    r"dev|development|local|test|testing|staging|prod|production|trace|debug|info|warn|warning|error|enabled|disabled"
    r"|utc|utf-?8|utf8mb4|en|en[_-]us|json|text|https?|smtp|sync|file|log|stack|single|array|memory|database|stdio"
    r"|sqlite3?|mysql2?|pgsql|postgres|postgresql|redis",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_NAMES_A_COUNT = re.compile(r"port|timeout|workers|threads|pool|retries|rounds|size|limit|ttl|version", re.IGNORECASE)
_REFERENCE = re.compile(r"\$\{[A-Z_][A-Z0-9_]*\}")
_LOOPBACK_HOST = r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[?::1\]?)"
_SCHEME = r"[a-z][a-z0-9+]{0,24}(?::[a-z]{1,12})?://"
_LOOPBACK = re.compile(rf"(?:{_SCHEME}(?:\w+@)?)?{_LOOPBACK_HOST}(?::\d{{1,5}})?(?:/[\w./-]*)?")
_DATABASE_FILE = re.compile(r"(?:sqlite3?(?:\+\w+)?:|file:)[\w./:-]+")
_ADDRESS = re.compile(rf"({_SCHEME})(.*@)?(\[[^\]]*\]|[^:/?#]*)(:\d{{1,5}}(?=[/?#]|$))?(.*)", re.DOTALL)
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+\.[\w.-]+")


def placeholder(name: str) -> str:
    """It follows from the name alone, and has the 32 characters that many frameworks ask of a key."""
    words = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:32].strip("-") or "value"
    return f"{PLACEHOLDER_PREFIX}{words}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:16]}"


def is_harmless(name: str, value: str) -> bool:
    if _SWITCH.fullmatch(value) or _REFERENCE.fullmatch(value):
        return True
    if _SHIPPED_TO_BROWSERS.match(name) and not _NEVER_SHIPPED.search(name):
        return not _HOLDS_MORE.search(value)
    if has_secret_word(name) or has_token(value) or looks_random(value):
        return False
    if _NUMBER.fullmatch(value):
        return len(value) <= 5 and bool(_NAMES_A_COUNT.search(name))
    if _MODE.fullmatch(value) or _DATABASE_FILE.fullmatch(value):
        return True
    return all(_LOOPBACK.fullmatch(each.strip()) for each in value.split(","))


def mask_value(name: str, value: str) -> str:
    """A number stays a number, and an address an address, so that the program that reads it still starts."""
    if is_harmless(name, value):
        return value
    if _NUMBER.fullmatch(value):
        return MASKED_NUMBER
    if address := _ADDRESS.fullmatch(value):
        return _mask_address(name, *address.groups(""))
    return f"{placeholder(name)}@{MASKED_HOST}" if _EMAIL.fullmatch(value) else placeholder(name)


def _mask_address(name: str, scheme: str, login: str, host: str, port: str, path: str) -> str:
    host = host if re.fullmatch(_LOOPBACK_HOST, host) else MASKED_HOST
    if login:
        login = f"masked:{placeholder(name)}@" if ":" in login else f"{placeholder(name)}@"
    if re.fullmatch(r"/\d+", path):  # Redis and Sentry need a number here.
        path = f"/{MASKED_NUMBER}"
    elif path not in ("", "/"):
        path = "/masked" if login else f"/{placeholder(name)}"
    return f"{scheme}{login}{host}{port}{path}"
