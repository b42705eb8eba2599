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


def tidy_result(result: Json) -> Json:
    tidy: Json = without_nulls(result)
    if isinstance(content := tidy.get("content"), str):
        tidy["content"] = [{"type": "text", "text": content}]
    elif isinstance(content, dict):
        tidy["content"] = [content]
    return tidy


def tidy_item(item: Json) -> Json:
    """A tool, a prompt, a resource or a template."""
    # PHP writes an empty object as [].
    tidy = {name: each for name, each in without_nulls(item).items() if each != [] or name in ("arguments", "icons")}
    for name in ("inputSchema", "outputSchema"):
        if isinstance(tidy.get(name), dict):
            tidy[name] = _tidy_schema(tidy[name])
    if "outputSchema" in tidy and not is_sound(tidy["outputSchema"]):  # Clients compile these as they list.
        del tidy["outputSchema"]
    return tidy


def _tidy_schema(schema: Json) -> Json:
    tidy = {name: each for name, each in schema.items() if each is not None or name in ("default", "const")}
    if "properties" in tidy:
        found = tidy["properties"] if isinstance(tidy["properties"], dict) else {}
        tidy["properties"] = {
            name: each if isinstance(each, dict) else {"not": {}} if each is False else {}
            for name, each in found.items()
        }
    if "required" in tidy:
        names = tidy["required"] if isinstance(tidy["required"], list) else []
        tidy["required"] = [name for name in names if isinstance(name, str)]
    return tidy
