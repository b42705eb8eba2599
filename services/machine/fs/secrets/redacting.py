"""Finds the credentials in free text, such as source code or git's config, and masks them where they stand."""

import re

from services.machine.fs.secrets.names import SOURCE_CODE, is_likely_name
from services.machine.fs.secrets.tokens import PRIVATE_KEY, TOKEN, WORD, has_secret_word, has_token, looks_random
from services.machine.fs.secrets.values import PLACEHOLDER_PREFIX, placeholder

_LOGIN = re.compile(r"""(?P<scheme>\w{0,12}://)(?P<login>[^\s/"'<>]{1,2000})@""")
_KEY_BLOCK = re.compile(rf"({PRIVATE_KEY.pattern})(?:(?!-----END).)*+", re.DOTALL)
_ASSIGNED = re.compile(
    r"""(?<![\w.-])(?!key="[^"\n]{1,80}+" value=)(?P<name>[\w.-]{2,80}+)"""  # In XML, `key` holds the name.
    r"""(?:["']?\]?[ \t]{0,80}+(?:=>|:=|(?:: ?(?i:str|string|bytes) ?)?=|:(?!//))|["'],|" value=|(?<=[a-z])>)"""
    r"""[ \t]{0,80}+(?:\(\s{0,80}+(?=["']))?(?:[bru](?=["']))?(?:"{2}(?=")|'{2}(?='))?"""  # This opens a string.
    r"""(?=(?P<quote>["']?)(?P<value>(?<=")(?:\\.|[^"\\\n]){1,4000}+|(?<=')[^'\n]{1,4000}+|[^\s"'<][^\r\n<]{0,4000}+))"""
)
_NO_LITERAL = re.compile(
    rf"(?i)(?:true|false|null|none|[01])\W*$|\$\{{?[a-z_]+\}}?$|\$\{{|\{{\{{|<%|[\[{{(]\s*$|{PLACEHOLDER_PREFIX}"
)
_CODE = re.compile(r"[A-Za-z_$][\w$]*+(?:[(\[]|\.[A-Za-z_])")
_EXAMPLE_LOGIN = re.compile(r":(?:pass|passwd|password)$|[\[{]", re.IGNORECASE)
_SURELY_SECRET = re.compile(
    r"(?i)(?:secret|token|passw(?:or)?d|pass|authorization|(?:api|access|secret|private)[_-]?key)$"
)
_MIN_CERTAIN = 8


def _assigned_secrets(text: str, is_code: bool) -> list[re.Match[str]]:
    named = (each for each in _ASSIGNED.finditer(text) if has_secret_word(each["name"]))
    literal = (each for each in named if not _NO_LITERAL.match(each["value"]))
    return [each for each in literal if each["quote"] or not (is_code or _CODE.match(each["value"]))]


def _is_secret_login(address: re.Match[str]) -> bool:
    """Over HTTP a token often stands in the user's place."""
    login = address["login"]
    is_token = address["scheme"].lower().startswith("http") and (len(login) >= 20 or looks_random(login))
    return (":" in login or is_token) and "${" not in login and PLACEHOLDER_PREFIX not in login


def has_credentials(text: str, name: str = "") -> bool:
    """`name` is the file's, in small letters. Unless it is a likely place, a value must look like a credential."""
    logins = filter(_is_secret_login, _LOGIN.finditer(text) if "://" in text else ())
    if has_token(text) or not all(_EXAMPLE_LOGIN.search(each["login"]) for each in logins):
        return True
    assigned = _assigned_secrets(text, name.endswith(SOURCE_CODE))
    return any(is_likely_name(name) or _is_certain(each["name"], each["value"].strip()) for each in assigned)


def _is_certain(name: str, value: str) -> bool:
    """A false alarm makes a file read-only, and compilers and caches have tokens and keys too."""
    value = value.removeprefix("Bearer ").rstrip(",;")
    if len(value) < _MIN_CERTAIN or " " in value or name.lower() in ("key", "keys"):
        return False
    if not _SURELY_SECRET.search(name):
        return looks_random(value)
    is_word = re.fullmatch(r"[A-Za-z_./-]+|[\d.]+", value) and not name.lower().endswith("password")
    return not is_word and bool(re.match(r"[^\[{<*#]", value))


def without_credentials(text: str, is_code: bool = False) -> str:
    """Masks logins in addresses, known kinds of token, private keys, and the values of names such as `password`."""
    text = _KEY_BLOCK.sub(r"\1", text)
    text = _LOGIN.sub(_mask_login, text)
    parts = []
    end = 0
    for found in _assigned_secrets(text, is_code):
        if found.start("value") >= end:
            parts += [text[end : found.start("value")], placeholder(found["name"])]
            end = found.end("value")
            if not found["quote"] and found["value"].count('"') % 2:  # It stood inside a quoted text.
                parts.append('"')
    return TOKEN.sub(placeholder("token"), "".join(parts) + text[end:])


def without_random_words(text: str) -> str:
    def mask(word: re.Match[str]) -> str:
        return placeholder("token") if looks_random(word[0]) and PLACEHOLDER_PREFIX not in word[0] else word[0]

    return WORD.sub(mask, text)


def _mask_login(address: re.Match[str]) -> str:
    return f"{address['scheme']}{placeholder('login')}@" if _is_secret_login(address) else address[0]
