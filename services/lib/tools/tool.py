"""A tool is one typed async function: its name, docstring and argument struct say everything about it."""

import inspect
import typing
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from bus_schema.base import Reply
from bus_schema.catalogue import ToolSpec
from services.lib.tools.call import Call


class Args(msgspec.Struct, forbid_unknown_fields=True):
    """The base of argument structs."""


type ToolFunction[A, C, S] = Callable[[A, C, S], Awaitable[Reply | str]]


def about(description: str, **limits: Any) -> msgspec.Meta:
    """Describes an argument: `Annotated[int, about("Lines to read", ge=1)] | None`."""
    return msgspec.Meta(description=description, **limits)


class Tool[S](msgspec.Struct, frozen=True):
    """`S` is the state that its function takes last."""

    spec: ToolSpec
    arguments: type[Args]
    function: ToolFunction[Any, Any, S]


def tool[A: Args, C: Call, S](grant: str, **traits: Any) -> Callable[[ToolFunction[A, C, S]], Tool[S]]:
    """Declares `async def name(args, call, state)` as a tool. `traits` are the flags of `ToolSpec`."""

    def declare(function: ToolFunction[A, C, S]) -> Tool[S]:
        arguments = next(iter(typing.get_type_hints(function).values()))
        description = " ".join((inspect.getdoc(function) or "").split())
        spec = ToolSpec(function.__name__, description, flat_schema(arguments), grant, **traits)
        return Tool(spec, arguments, function)

    return declare


def flat_schema(arguments: type[Args]) -> dict[str, Any]:
    """Returns JSON Schema with no references and no unions with null, which some clients can't read."""
    _, definitions = msgspec.json.schema_components([arguments])
    whole = definitions[arguments.__name__]
    schema = {"type": "object", "properties": {name: _plain(each) for name, each in whole["properties"].items()}}
    return schema | {"required": whole["required"]} if whole.get("required") else schema


def _plain(schema: dict[str, Any]) -> dict[str, Any]:
    options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
    if len(options) == 1:
        schema = options[0] | {name: value for name, value in schema.items() if name != "anyOf"}
    if "enum" in schema and all(isinstance(value, str) for value in schema["enum"]):
        schema = {"type": "string"} | schema
    return {name: value for name, value in schema.items() if name != "default" or value}
