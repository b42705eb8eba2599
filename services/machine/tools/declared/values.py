"""The schema of a declared tool, and the values that its command gets from a call's arguments."""

import os
from pathlib import PurePosixPath
from typing import Any

from bus_schema.catalogue import ToolSpec
from services.lib.config.declared import DeclaredTool, Parameter
from services.lib.tools import Invalid, Refused
from services.machine.fs.path_rules import PathRules
from services.machine.fs.paths import absolute, real_path
from services.machine.tools.shell.commands import check_argument


def spec_of(declared: DeclaredTool) -> ToolSpec:
    schema = {"type": "object", "properties": {each.name: _property(each) for each in declared.parameters}}
    if required := [each.name for each in declared.parameters if each.default is None]:
        schema["required"] = required
    description = declared.description or declared.name
    open_world = declared.network or declared.unconfined
    return ToolSpec(declared.name, description, schema, "tools", destructive=True, open_world=open_world)


def _property(parameter: Parameter) -> dict[str, Any]:
    is_path = parameter.type == "path"
    facts = {
        "type": "string" if is_path else parameter.type,
        "description": parameter.description or ("A path in the project" if is_path else None),
        "default": parameter.default,
        "enum": list(parameter.enum) or None,
        "pattern": parameter.pattern and f"^(?:{parameter.pattern})$",
    }
    return {name: value for name, value in facts.items() if value is not None}


def values_for(declared: DeclaredTool, args: dict[str, Any], path_rules: PathRules, folder: str) -> list[str]:
    leading = declared.template().leading
    values = []
    for parameter in declared.parameters:
        given = args.get(parameter.name, parameter.default)
        try:
            text = parameter.spell(given)
        except ValueError as error:
            raise Invalid(f"Argument {error}.") from None
        check_argument(text, f"Argument {parameter.name!r}")
        owners_own = parameter.allow_options or parameter.enum or given == parameter.default
        if parameter.type == "path":
            text = _host_path(text, declared, path_rules, folder) if text or parameter.default != "" else ""
        elif text.startswith("-") and parameter.name in leading and not owners_own:
            raise Refused(
                f"Argument {parameter.name!r} begins with '-', so the program would read it as an option. "
                "Send another value, or ask the owner to set allow_options on this parameter."
            )
        values.append(text)
    return values


def _host_path(typed: str, declared: DeclaredTool, path_rules: PathRules, folder: str) -> str:
    path = real_path(absolute(typed, folder))
    if not path_rules.root_of(path) and path_rules.roots:
        seen_at = {f"/workspaces/{os.path.basename(root)}": root for root in path_rules.roots}
        seen_at["/workspace"] = path_rules.roots[0]
        if declared.container_folder:
            seen_at = {declared.container_folder: path_rules.roots[0]}
        for container, root in seen_at.items():
            if PurePosixPath(typed).is_relative_to(container):
                path = real_path(os.path.join(root, PurePosixPath(typed).relative_to(container)))
    if not path_rules.root_of(path):
        raise Refused(f"{typed} is outside the project. Use a path inside it, such as one relative to its top folder.")
    path_rules.check(path, folder=os.path.isdir(path), shown=typed)
    return path
