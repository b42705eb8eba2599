"""Makes a file's masked copy. It is built from the names that were understood, so nothing else can slip into it."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count

import yaml

from services.machine.fs.secrets.names import SOURCE_CODE
from services.machine.fs.secrets.redacting import without_credentials, without_random_words
from services.machine.fs.secrets.tokens import has_token, looks_random
from services.machine.fs.secrets.values import MASKED_NUMBER, is_harmless, mask_value, placeholder
from services.machine.fs.text import Encoding, text_of

MAX_VALUES = 100_000
"""A few lines of YAML can stand for billions of values."""

_KEYS = re.compile(r"^(?:id_|ssh_host_)|\.(?:pem|key|p8|ppk|p12|pfx|jks|keystore|kdbx)(?:\.|~|$)")
_PUBLIC_BLOCKS = re.compile(r"(?:\s*+-----BEGIN (CERTIFICATE|PUBLIC KEY)-----[\w+/=\s]++-----END \1-----)++\s*+")
_OF_LINES = re.compile(r"(?:^|\.)(?:env|envrc|vars|tfvars|ini|cfg|cnf|properties|pypirc|s3cfg)(?:[._~-]|$)")
_LINE = re.compile(
    r"""(?P<start>[ \t]*+(?:export[ \t]++)?(?P<name>[A-Za-z_][\w.-]{0,99}+)[ \t]*+(?:=|:(?=[ \t]))[ \t]*+)"""
    r"""(?:(?P<quote>"{3}|["'`])(?P<quoted>(?:\\.|(?!(?P=quote)).)*+)(?:(?P=quote)|\Z)[^\r\n]*+"""
    r"""|<<-?(?P<mark>\w++).*?(?:\n[ \t]*+(?P=mark)\b|\Z)"""
    r"""|(?P<bare>-----BEGIN .*?(?:-----END [^\r\n]*+|\Z)|(?:\\\r?\n|[^\r\n])*+))"""
    r"""|-----BEGIN .*?(?:-----END [^\r\n]*+|\Z)|[^\r\n]++""",
    re.DOTALL,
)
_SECTION = re.compile(r"\[[\w .-]{1,60}\][ \t]*")
_BRACKETS = re.compile(r"[ \t]*[\[\]{},]+[ \t]*")


def masked_copy(name: str, data: bytes, by_name: bool) -> bytes:
    """`name` is in small letters. A file with no known shape is empty if it is a secret `by_name`."""
    text = text_of(data)
    if text is None:
        return b""
    if _KEYS.search(name):
        return data if _PUBLIC_BLOCKS.fullmatch(text) else b""
    masked = ""
    with suppress(ValueError, RecursionError, yaml.YAMLError):
        masked = _masked_text(name, text, by_name)
    if "\r\n" in text:
        masked = re.sub(r"\r?\n", "\r\n", masked)
    return Encoding.of(data).encode(masked) if masked.strip() else b""


def _masked_text(name: str, text: str, by_name: bool) -> str:
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return json.dumps(_masked_tree(json.loads(text)), indent=2) + "\n"
    if re.search(r"\.ya?ml\b", name) and not name.startswith(".yarnrc"):
        return yaml.safe_dump(_masked_tree(yaml.safe_load(text)), sort_keys=False)
    if re.search(r"\.toml\b", name):
        return "".join(f"{line}\n" for line in _toml_lines(_masked_tree(tomllib.loads(text))))
    if _OF_LINES.search(name) and (by_name or not name.endswith(SOURCE_CODE)):
        return _LINE.sub(_masked_line, text)
    return "" if by_name else without_random_words(without_credentials(text, name.endswith(SOURCE_CODE)))


def _is_name(text: str) -> bool:
    return len(text) <= 200 and not has_token(text) and not looks_random(text) and not re.search("://.*@", text)


def _masked_line(line: re.Match[str]) -> str:
    """A comment goes too, since it often holds an old key."""
    name = line["name"]
    if not name or not _is_name(name):
        return line[0] if _BRACKETS.fullmatch(line[0]) or (_SECTION.fullmatch(line[0]) and _is_name(line[0])) else ""
    if line["mark"]:
        return f'{line["start"]}"{placeholder(name)}"'
    if quote := line["quote"]:
        is_closed = line.end("quoted") < line.end()  # An open quote takes in the lines below.
        return f"{line['start']}{quote}{mask_value(name, line['quoted']) if is_closed else placeholder(name)}{quote}"
    value = re.split(r"(?<!\S)#", line["bare"], maxsplit=1)[0].strip()
    if value in ("", "=") and not name.isupper() and "_" not in name:  # The last line of a key in Base64 looks so.
        return ""
    if value in ("[", "{"):
        return line["start"] + value
    return line["start"] + (mask_value(name, value) if value or not line["bare"].startswith("#") else placeholder(name))


def _masked_tree(tree: object) -> dict[str, object] | list[object]:
    counter = count()

    def mask(name: str, value: object) -> object:
        if next(counter) > MAX_VALUES:
            raise ValueError("too many values")
        if isinstance(value, dict):
            return {str(key): mask(str(key), each) for key, each in value.items() if _is_name(str(key))}
        if isinstance(value, list):
            return [mask(name, each) for each in value]
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int | float):
            return value if is_harmless(name, str(value)) else int(MASKED_NUMBER)
        return mask_value(name, str(value))

    masked = mask("", tree)
    if not isinstance(masked, dict | list):
        raise ValueError("it has no names")
    return masked


def _toml_lines(table: object) -> Iterator[str]:
    quoted: Callable[[object], str] = json.JSONEncoder(ensure_ascii=False).encode

    def inline(value: object) -> str:
        if isinstance(value, dict):
            return "{ " + ", ".join(_toml_lines(value)) + " }"
        return "[" + ", ".join(map(inline, value)) + "]" if isinstance(value, list) else quoted(value)

    assert isinstance(table, dict)
    for key, value in table.items():
        yield f"{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else quoted(key)} = {inline(value)}"
