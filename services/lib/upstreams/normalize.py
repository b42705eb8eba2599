"""Mends what servers commonly get wrong and strict clients reject.

A client throws away a whole list for one such item, and here that list holds every other server's tools too.
"""

from typing import Any

from services.lib.upstreams.messages import STRUCTURED, Json
from services.lib.upstreams.schemas import is_sound

_PROTOCOLS_OWN = frozenset(
    ("content", "contents", "messages", "resource", "annotations", "arguments", "icons", "execution", "completion")
)
_LEVELS = 8


def without_nulls(value: Any, levels: int = _LEVELS) -> Any:
    """Many languages write an absent member as null. The server's own data, such as `_meta`, keeps its nulls."""
    if isinstance(value, list) and levels:
        return [without_nulls(each, levels - 1) for each in value]
    if not isinstance(value, dict) or not levels:
        return value
    return {
        name: without_nulls(each, levels - 1) if name in _PROTOCOLS_OWN else each
        for name, each in value.items()
        if each is not None or name == STRUCTURED
    }


def normalize_result(result: Json) -> Json:
    normal: Json = without_nulls(result)
    if isinstance(content := normal.get("content"), str):
        normal["content"] = [{"type": "text", "text": content}]
    elif isinstance(content, dict):
        normal["content"] = [content]
    return normal


def normalize_item(item: Json) -> Json:
    """Takes a tool, a prompt, a resource or a template."""
    # PHP writes an empty object as [].
    normal = {name: each for name, each in without_nulls(item).items() if each != [] or name in ("arguments", "icons")}
    for name in ("inputSchema", "outputSchema"):
        if isinstance(normal.get(name), dict):
            normal[name] = _normalize_schema(normal[name])
    if "outputSchema" in normal and not is_sound(normal["outputSchema"]):  # Clients compile these as they list.
        del normal["outputSchema"]
    return normal


def _normalize_schema(schema: Json) -> Json:
    normal = {name: each for name, each in schema.items() if each is not None or name in ("default", "const")}
    if "properties" in normal:
        found = normal["properties"] if isinstance(normal["properties"], dict) else {}
        normal["properties"] = {name: _as_object(each) for name, each in found.items()}
    if "required" in normal:
        names = normal["required"] if isinstance(normal["required"], list) else []
        normal["required"] = [name for name in names if isinstance(name, str)]
    return normal


def _as_object(schema: Any) -> Json:
    if isinstance(schema, dict):
        return schema
    return {"not": {}} if schema is False else {}
