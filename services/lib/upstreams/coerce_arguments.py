"""Coerces a call's arguments to a server's schema. A value that the schema allows is never changed."""

from contextlib import suppress
from typing import Any

from services.lib.tools.coerce_arguments import NOTHING, read_as
from services.lib.upstreams.messages import Json, object_in
from services.lib.upstreams.schemas import TYPES, resolve

MAX_FORMS = 100
_KINDS: dict[type, set[str]] = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}


def coerce_for_server(schema: Json, args: Json) -> Json:
    """What can't be made to fit stays as it is, for the server to judge."""
    return _Coercer(schema).members(schema, args) if args and "properties" in schema else args


class _Coercer:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._known: dict[int, dict[str, list[Json]]] = {}

    def members(self, schema: Json, value: Json) -> Json:
        properties = object_in(schema, "properties")
        required = schema.get("required")
        kept = {}
        for name, each in value.items():
            forms = self._forms(properties.get(name))
            if not _means_nothing(each, forms) or (isinstance(required, list) and name in required):
                kept[name] = self._coerce(each, forms)
        return kept

    def _coerce(self, value: Any, forms: dict[str, list[Json]]) -> Any:
        if forms and _KINDS[type(value)].isdisjoint(forms):
            value = _converted(value, forms)
        if isinstance(value, dict) and len(forms.get("object", ())) == 1:
            return self.members(forms["object"][0], value)
        if isinstance(value, list) and len(forms.get("array", ())) == 1 and "prefixItems" not in forms["array"][0]:
            items = self._forms(forms["array"][0].get("items"))
            return [self._coerce(each, items) for each in value] if items else value
        return value

    def _forms(self, schema: Any) -> dict[str, list[Json]]:
        """Returns a schema's alternatives by type, or none if it may allow any type."""
        if id(schema) not in self._known:
            self._known[id(schema)] = self._find_forms(schema)
        return self._known[id(schema)]

    def _find_forms(self, schema: Any) -> dict[str, list[Json]]:
        forms: dict[str, list[Json]] = {}
        waiting = [schema]
        for each in waiting:
            if not isinstance(each, dict) or len(waiting) > MAX_FORMS:
                return {}
            if each.get("nullable"):  # OpenAPI's spelling
                forms.setdefault("null", []).append(each)
            if kinds := each.get("type"):
                for kind in kinds if isinstance(kinds, list) else [kinds]:
                    if kind not in TYPES:
                        return {}
                    forms.setdefault(kind, []).append(each)
            elif "$ref" in each:
                waiting.append(resolve(self._root, each["$ref"]))
            elif others := _alternatives(each):
                waiting += others
            else:
                return {}
        return forms


def _alternatives(schema: Json) -> list[Any]:
    if isinstance(others := schema.get("anyOf") or schema.get("oneOf"), list):
        return others
    only = schema.get("allOf")
    return only if isinstance(only, list) and len(only) == 1 else []


def _means_nothing(value: Any, forms: dict[str, list[Json]]) -> bool:
    """Clients fill in options that the model left out."""
    if value is None:
        return bool(forms) and "null" not in forms
    if not forms or not isinstance(value, str):
        return False
    if "string" not in forms:
        return value in NOTHING and not (value == "null" and "null" in forms)
    return not value and all(isinstance(each.get("enum"), list) and "" not in each["enum"] for each in forms["string"])


def _converted(value: Any, forms: dict[str, list[Json]]) -> Any:
    if value == "null" and "null" in forms:
        return None
    # Numbers come before booleans, since "1" can be read as either.
    for kind in ("integer", "number", "object", "array", "boolean", "string"):
        if kind in forms:
            with suppress(ValueError):
                return read_as(kind, value)
    return value
