"""Understands arguments as models really send them."""

import difflib
import math
from collections.abc import Collection
from typing import Any

import msgspec

from services.toolkit.errors import Invalid

_TYPES: dict[str, Any] = {
    "integer": int,
    "number": int | float,
    "boolean": bool,
    "array": list[Any],
    "object": dict[str, Any],
}


def understand(schema: dict[str, Any], args: dict[str, Any]) -> dict[str, Any]:
    """Checks names, drops optional arguments sent empty, and converts text where the schema wants another type."""
    properties, required = schema.get("properties", {}), schema.get("required", ())
    understood = {}
    for name, value in args.items():
        if name not in properties:
            takes = f"It takes: {', '.join(properties)}." if properties else "It takes none."
            raise Invalid(f"This tool has no argument {name[:80]!r}.{suggest(name, properties)} {takes}")
        if value is not None and (value != "" or name in required):
            understood[name] = _convert(name, value, properties[name])
    if missing := [name for name in required if name not in understood]:
        raise Invalid(f"Missing argument: {', '.join(missing)}. Add it and call again.")
    return understood


def _convert(name: str, value: Any, schema: dict[str, Any]) -> Any:
    kind = schema.get("type")
    if kind == "string":
        if isinstance(value, str) and value not in schema.get("enum", (value,)):
            return next((choice for choice in schema["enum"] if str(choice).lower() == value.lower()), value)
        return str(value) if type(value) is int else value
    if kind == "array" and isinstance(value, str) and not value.lstrip().startswith("["):
        return [value]
    if not isinstance(kind, str) or kind not in _TYPES:
        return value
    try:
        if isinstance(value, str):
            value = msgspec.json.decode(value.lower() if kind == "boolean" else value)
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError
        whole = kind == "integer" and isinstance(value, float) and value.is_integer()
        return msgspec.convert(int(value) if whole else value, _TYPES[kind])
    except (ValueError, RecursionError):
        article = "an" if kind[0] in "aio" else "a"
        raise Invalid(f"Argument {name!r} must be {article} {kind}, not {str(value)[:80]!r}.") from None


def suggest(name: str, known: Collection[str]) -> str:
    """A sentence, with its leading space, that names the nearest known name; or nothing."""
    nearest = difflib.get_close_matches(name[:100].lower(), known, n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
