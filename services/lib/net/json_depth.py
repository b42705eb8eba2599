"""The check that keeps deeply nested JSON from code that would recurse into it."""

from typing import Any

_CONTAINERS = (dict, list, tuple)


def is_deeper_than(value: Any, levels: int) -> bool:
    """A scalar has no levels, `[]` has one, and `[[]]` has two."""
    containers = [value] if isinstance(value, _CONTAINERS) else []
    while containers and levels:
        members = (*(each.values() if isinstance(each, dict) else each) for each in containers)
        containers = [member for member in members if isinstance(member, _CONTAINERS)]
        levels -= 1
    return bool(containers)
