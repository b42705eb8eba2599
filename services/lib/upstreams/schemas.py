"""The little that the proxy reads of a server's JSON Schemas."""

from typing import Any
from urllib.parse import unquote

from services.lib.upstreams.messages import Json

TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
_NAMED = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not", "if", "then", "else")
_SHAPES = {"properties": dict, "required": list, "enum": list, "anyOf": list, "oneOf": list, "allOf": list}


def resolve(root: Json, ref: Any) -> Any:
    """Returns what a JSON pointer into the schema itself names, or None."""
    if not isinstance(ref, str) or not (ref == "#" or ref.startswith("#/")):
        return None
    found: Any = root
    for step in unquote(ref).split("/")[1:]:
        if isinstance(found, list):
            found = found[int(step)] if step.isdecimal() and len(step) < 9 and int(step) < len(found) else None
        else:
            found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found


def is_sound(root: Json) -> bool:
    """A sound schema has no pointer to nowhere, no unknown type, and no common keyword of the wrong shape."""
    waiting: list[Any] = [root]
    for schema in waiting:
        if isinstance(schema, bool):
            continue
        if not isinstance(schema, dict) or any(not isinstance(schema.get(k, v()), v) for k, v in _SHAPES.items()):
            return False
        if not all(kind in TYPES for kind in _as_list(schema.get("type", []))):
            return False
        # Under an `$id`, a pointer starts from that subschema.
        if "$id" in schema and schema is not root:
            continue
        if str(schema.get("$ref")).startswith("#/") and resolve(root, schema["$ref"]) is None:
            return False
        waiting += [each for name in _NAMED if isinstance(schema.get(name), dict) for each in schema[name].values()]
        waiting += [each for name in _NESTED if name in schema for each in _as_list(schema[name])]
    return True


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
