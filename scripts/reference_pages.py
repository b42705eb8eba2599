"""The reference pages, made from the code that they describe."""

import argparse
import inspect
import json
import pkgutil
import re
import typing
from importlib import import_module
from pathlib import Path

import msgspec

import services
from bus_schema.base import Event, Note, Reply, Request
from bus_schema.codec import descendants
from bus_schema.link import Frame
from services.cli.commands import build_parser, command_names
from services.cli.terminal.usage import parsers_in
from services.lib.config.settings import Settings
from services.lib.tools import Tool

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
MADE = "`scripts/reference` writes this page from the code."


def table(heads, rows):
    rows = [[str(cell).replace("|", "\\|").replace("\n", " ") for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows)) if rows else ""


def page(title, lead, sections):
    return "\n\n".join(filter(None, (f"# {title}", f"{lead} {MADE}", *sections))) + "\n"


def all_tools():
    names = [each.name for each in pkgutil.walk_packages(services.__path__, "services.") if "__main__" not in each.name]
    sources = {name: Path(*name.split(".")).with_suffix(".py") for name in names}
    declaring = [
        name
        for name, path in sources.items()
        if (file := FOLDER.parents[1] / path).exists() and "@tool(" in file.read_text()
    ]
    found = [value for name in declaring for value in vars(import_module(name)).values() if isinstance(value, Tool)]
    return sorted({tool.spec.name: tool.spec for tool in found if tool.spec.listed}.items())


def tools():
    sections = []
    for name, spec in all_tools():
        traits = [
            word.replace("_", "-")
            for word in ("read_only", "destructive", "idempotent", "open_world")
            if getattr(spec, word)
        ]
        required = spec.schema.get("required", ())
        rows = [
            (
                f"`{argument}{'' if argument in required else '?'}`",
                " or ".join(f"`{each}`" for each in schema["enum"]) if "enum" in schema else schema.get("type", "any"),
                f"`{json.dumps(schema['default'])}`" if "default" in schema else "",
                schema.get("description", ""),
            )
            for argument, schema in spec.schema["properties"].items()
        ]
        grant = f"Grant: `{spec.grant}`" if spec.grant else "No grant needed"
        sections += [
            f"## {name}",
            spec.description,
            f"{'; '.join([grant, *traits])}.",
            table(("argument", "type", "default", "meaning"), rows),
        ]
    return page(
        "Tools", "`?` marks an optional argument. A tool that runs on a machine also takes `machine?`.", sections
    )


def commands():
    sections = []
    for parser in parsers_in(build_parser(command_names())):
        rows = []
        for action in parser.arguments:
            if action.dest != "help" and action.help != argparse.SUPPRESS:
                value = action.metavar or ("|".join(action.choices) if action.choices else action.dest.upper())
                words = [", ".join(action.option_strings), value if action.nargs != 0 else ""]
                rows.append((f"`{' '.join(filter(None, words))}`", action.help or ""))
        text = parser.description or ""
        text = re.sub(r"(?m)^ *examples?: *(.+)$", r"Example: `\1`", f"{text.strip()}\n\n{parser.epilog or ''}".strip())
        name = " ".join(word for word in parser.prog.split() if word[0].islower())
        sections += [f"## {name}", text[:1].upper() + text[1:], table(("argument", "meaning"), rows)]
    return page(
        "Commands",
        "Results go to stdout, diagnostics to stderr, and a failure exits with a code other than 0.",
        sections,
    )


def _comments(struct):
    lines = [
        line
        for base in struct.__mro__
        if base.__module__.startswith(("services", "bus_schema"))
        for line in inspect.getsource(base).splitlines()
    ]
    return dict(found.groups() for line in lines if (found := re.match(r" {4}(\w+): .*  # (.*)", line)))


def _type_name(hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return _type_name(arguments[0])
    if origin is typing.Literal:
        return " or ".join(f"`{each}`" for each in arguments)
    if origin in (tuple, list):
        return f"list of {_type_name(arguments[0])}"
    if origin is dict:
        return "mapping"
    if arguments:
        return " or ".join(_type_name(each) for each in arguments if each is not type(None))
    return {str: "text", int: "integer", float: "number", bool: "boolean"}.get(hint, getattr(hint, "__name__", "any"))


def _settings(struct, prefix):
    comments = _comments(struct)
    for field in msgspec.structs.fields(struct):
        name, item = prefix + field.encode_name, (typing.get_args(field.type) or [None])[0]
        if isinstance(field.default, msgspec.Struct):
            yield from _settings(field.type, f"{name}.")
        elif inspect.isclass(item) and issubclass(item, msgspec.Struct):
            yield from _settings(item, f"{name}[].")
        else:
            default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
            shown = "required" if field.required else f"`{json.dumps(default)}`"
            yield f"`{name}`", _type_name(field.type), shown, comments.get(field.name, "")


def settings():
    lead = "[Running the bridge](../running.md) says where settings come from."
    return page("Settings", lead, [table(("setting", "type", "default", "meaning"), _settings(Settings, ""))])


def messages():
    sections = []
    kinds = {"Requests": Request, "Replies": Reply, "Notes": Note, "Events": Event, "Link frames": Frame}
    for title, base in kinds.items():
        rows = [
            (
                f"`{each.__struct_config__.tag}`",
                f"`{each.__module__.partition('.')[2]}`",
                ", ".join(f"`{field}`" for field in each.__struct_fields__),
                " ".join((each.__doc__ or "").split()),
            )
            for each in sorted(descendants(base), key=lambda each: (each.__module__, each.__name__))
            if each.__module__.startswith("bus_schema")
        ]
        sections += [f"## {title}", table(("tag", "module", "fields", "meaning"), rows)]
    return page(
        "Bus messages", "Each is a msgspec struct in `bus_schema`; [the bus](../bus.md) says how they travel.", sections
    )


PAGES = {f"{make.__name__}.md": make for make in (tools, commands, settings, messages)}

if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file_name, make in PAGES.items():
        (FOLDER / file_name).write_text(make())
