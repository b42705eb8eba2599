"""The settings that the page may show and change."""

import asyncio
import functools
import os
from typing import Any

import msgspec

from bus_schema.base import OWNER
from services.console.context import Console
from services.lib.config.home import config_path
from services.lib.config.root_changes import forget_change
from services.lib.config.roots import check_roots
from services.lib.tools import Invalid

EDITABLE = (
    *(f"files.{name}" for name in ("roots", "access", "read_allow", "write_allow", "sensitive", "allow_sensitive")),
    *(f"shell.{name}" for name in ("enabled", "mode", "allow", "deny", "network", "ssh_hosts")),
    *(f"approvals.{name}" for name in ("ask_for", "timeout_sec")),
    *(f"skills.{name}" for name in ("enabled", "dirs")),
    *(f"search.{name}" for name in ("enabled", "engine", "api_key", "endpoint")),
)
SECRET = ("search.api_key", "search.endpoint")  # An endpoint's address often holds a key.


class Edit(msgspec.Struct):
    values: dict[str, Any]


async def show(console: Console, _: object) -> dict[str, Any]:
    """A secret is shown only as whether it is set."""
    values = {name: functools.reduce(getattr, name.split("."), console.settings.now) for name in EDITABLE}
    return {
        "file": str(config_path()),
        "values": values | {name: bool(values[name]) for name in SECRET},
        "fixed": {name: variable for name in EDITABLE if (variable := _variable_over(name))},
    }


async def save(console: Console, edit: Edit) -> dict[str, Any]:
    from services.lib.config.editing import set_values

    for name in edit.values:
        if name not in EDITABLE:
            raise Invalid(f"{name[:80]} can't be changed here. Edit {config_path()}.")
        if variable := _variable_over(name):
            raise Invalid(f"{name} is set by a flag or by {variable}, which the file can't override.")
    check = check_roots if "files.roots" in edit.values or "files.access" in edit.values else lambda _: None
    await asyncio.to_thread(set_values, edit.values, check)
    if "files.roots" in edit.values:
        forget_change()
    console.settings.refresh()
    changed = {name: "[redacted]" if name in SECRET else value for name, value in edit.values.items()}
    await console.bus.record("settings", OWNER, outcome="changed", detail=", ".join(changed), args=changed)
    return await show(console, None)


def _variable_over(name: str) -> str:
    variable = f"HAWSER_{name.upper().replace('.', '__')}"
    return variable if variable in os.environ else ""
