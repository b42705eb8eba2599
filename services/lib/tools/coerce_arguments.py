"""Coerces arguments, as models really send them, to what a tool's schema asks for."""

import difflib
import math
import re
from collections.abc import Collection
from typing import Any

import msgspec

from services.lib.tools.errors import Invalid

NOTHING = ("", "null", "None", "undefined")
"""Clients spell an absent value in these ways. Where text is wanted, only the first means that."""

_CURSORS_FILLER = "random_string"  # Cursor gives this argument to a tool that has none.
_WHOLE = re.compile(r"\s*[+-]?[0-9]{1,20}\s*")
_TYPES: dict[str, Any] = {
    "string": str,
    "integer": int,
    "number": int | float,
    "boolean": bool,
    "array": list[Any],
    "object": dict[str, Any],
}


def coerce_arguments(schema: dict[str, Any], args: dict[str, Any]) -> dict[str, Any]:
    """Checks names, drops optional arguments sent empty, and converts text where the schema wants another type."""
    properties = schema.get("properties", {})
    required = schema.get("required", ())
    understood = {}
    for name, value in args.items():
        if name not in properties:
            if name == _CURSORS_FILLER:
                continue
            takes = f"It takes: {', '.join(properties)}." if properties else "It takes none."
            raise Invalid(f"This tool has no argument {name[:80]!r}.{suggest(name, properties)} {takes}")
        empty = ("",) if properties[name].get("type", "string") == "string" else NOTHING
        if value is not None and (value not in empty or name in required):
            understood[name] = _convert(name, value, properties[name])
    if missing := [name for name in required if name not in understood]:
        raise Invalid(f"Missing argument: {', '.join(missing)}. Add it and call again.")
    return understood


def _convert(name: str, value: Any, schema: dict[str, Any]) -> Any:
    kind = schema.get("type")
    if kind == "string" and isinstance(value, str):
        choices = schema.get("enum", (value,))
        if value in choices:
            return value
        if same := [choice for choice in choices if str(choice).lower() == value.lower()]:
            return same[0]
        raise Invalid(f"Argument {name!r} can't be {value[:80]!r}. It takes: {', '.join(map(str, choices))}.")
    if kind == "array" and isinstance(value, str) and not value.lstrip().startswith("["):
        return [value]
    if not isinstance(kind, str) or kind not in _TYPES:
        return value
    try:
        return read_as(kind, value)
    except ValueError:
        article = "an" if kind[0] in "aio" else "a"
        advice = " Send its text, in quotes." if kind == "string" else ""
        raise Invalid(f"Argument {name!r} must be {article} {kind}, not {str(value)[:80]!r}.{advice}") from None


def read_as(kind: str, value: Any) -> Any:
    """Returns the value as this type of JSON Schema. Raises `ValueError` if it has no such reading."""
    try:
        if isinstance(value, str) and kind != "string":
            value = _parse(kind, value)
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError
        if type(value) is int and kind == "string":
            return str(value)
        if type(value) is int and kind == "boolean" and value in (0, 1):
            return bool(value)
        whole = kind == "integer" and isinstance(value, float) and value.is_integer()
        value = msgspec.convert(int(value) if whole else value, _TYPES[kind])
        if type(value) is int and not -(1 << 63) <= value < 1 << 64:
            raise ValueError
    except RecursionError, OverflowError:
        raise ValueError from None
    return value


def _parse(kind: str, text: str) -> Any:
    if _WHOLE.fullmatch(text):
        return int(text)
    value = msgspec.json.decode(text.lower() if kind == "boolean" else text)
    msgspec.msgpack.encode(value)  # The bus carries no number past 64 bits.
    return value


def suggest(name: str, known: Collection[str]) -> str:
    """Returns a sentence, with its leading space, that names the nearest known name. It may be empty."""
    nearest = difflib.get_close_matches(name[:100].lower(), known, n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
