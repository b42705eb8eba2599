"""What the bridge believes of a joined machine's offer and replies."""

import re
import typing
from collections.abc import Collection
from typing import Any, Literal

import msgspec

from bus_schema.base import Confidential, Reply, Request
from bus_schema.calls import Failure, Image, NeedsApproval, ToolCall
from bus_schema.catalogue import Offer, ToolSpec
from bus_schema.keys import Sealed, Secret
from bus_schema.link import BUILT_IN, CAPABILITY_OF_GRANT
from bus_schema.mcp import SERVERS
from bus_schema.streams import machine_name
from services.lib.runtime.text import one_line, visible
from services.lib.secrets.redact import redact

MAX_TOOLS = 1000
MAX_TOOL_BYTES = 64 << 10
MAX_DESCRIPTION = 8192
MAX_DEPTH = 40
MAX_LINES = 50
MAX_PREVIEW = 2 << 20
TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
OWN_GRANTS = ("tools", "servers")
"""Under these a machine names and describes tools itself."""


class _Schema(msgspec.Struct):
    type: Literal["object"]
    properties: dict[str, dict[str, Any]] = {}
    required: list[str] = []


class _Annotations(msgspec.Struct):
    title: str | None = None
    readOnlyHint: bool | None = None
    destructiveHint: bool | None = None
    idempotentHint: bool | None = None
    openWorldHint: bool | None = None


class _Definition(msgspec.Struct):
    """The fields of a server's own description that are passed on. A wrong type in one breaks a client's whole list."""

    title: str | None = None
    outputSchema: _Schema | None = None
    annotations: _Annotations | None = None
    _meta: dict[str, Any] | None = None


class OwnTools(msgspec.Struct):
    """What the bridge's workers and its own machine say of their tools. A joined machine is judged by it."""

    served: dict[str, tuple[str, ToolSpec]] = {}  # the target and the spec, by name
    built_in: dict[str, str] = {}  # the grant, by name; empty until a `local` machine has ever started


def own_tools(offers: Collection[Offer]) -> OwnTools:
    served = {spec.name: (offer.target, spec) for offer in offers for spec in offer.tools}
    return OwnTools(served, {**offer.extras.get(BUILT_IN, {}) for offer in offers})


def vet_offer(offer: Offer, capabilities: Collection[str], own: OwnTools) -> Offer:
    tools: dict[str, ToolSpec] = {}
    warnings = [f"Only its first {MAX_TOOLS} tools are served."] if len(offer.tools) > MAX_TOOLS else []
    for spec in offer.tools[:MAX_TOOLS]:
        if CAPABILITY_OF_GRANT.get(spec.grant) in capabilities:
            try:
                tools.setdefault(spec.name, _vet_tool(spec, own))
            except ValueError as error:
                warnings.append(f"Its tool {spec.name[:80]!r} is left out: {error}.")
    extras = {name: value for name, value in offer.extras.items() if _is_json(value)}
    return Offer(
        offer.target,
        list(tools.values()),
        {one_line(name, 40): one_line(fact, 1000) for name, fact in list(offer.facts.items())[:MAX_LINES]},
        [one_line(warning, 1000) for warning in (warnings + offer.warnings)[:MAX_LINES]],
        extras if "shell" in capabilities else {name: value for name, value in extras.items() if name != SERVERS},
    )


def _vet_tool(spec: ToolSpec, own: OwnTools) -> ToolSpec:
    target, ours = own.served.get(spec.name, ("", None))
    if ours and not (ours.grant == spec.grant and (machine_name(target) or (ours.server and spec.server))):
        raise ValueError("the bridge has a tool of that name")
    if ours and ours.grant not in OWN_GRANTS:
        return ours
    if own.built_in and own.built_in.get(spec.name) != (None if spec.grant in OWN_GRANTS else spec.grant):
        raise ValueError("it is not the built-in tool that it claims to be")
    if not TOOL_NAME.fullmatch(spec.name) or len(spec.server) > 64:
        raise ValueError("a name is 1 to 64 letters, digits, dots, dashes and underscores")
    if not _is_json([spec.schema, spec.definition]) or len(msgspec.json.encode(spec)) > MAX_TOOL_BYTES:
        raise ValueError(f"it must be JSON within {MAX_TOOL_BYTES >> 10} KiB and {MAX_DEPTH} levels")
    if "machine" in msgspec.convert(spec.schema, _Schema).properties:  # It would get calls meant for other machines.
        raise ValueError("the argument 'machine' is the bridge's own")
    description = visible(spec.description[:MAX_DESCRIPTION].replace("\r\n", "\n"))
    definition = spec.definition
    if definition is not None:
        msgspec.convert(definition, _Definition)
        own_name = visible(str(definition.get("name", spec.name))[:200])  # Clients are served `spec.name`.
        definition = {name: value for name, value in definition.items() if name in _Definition.__struct_fields__}
        definition |= {"name": own_name, "description": description, "inputSchema": spec.schema}
    return msgspec.structs.replace(
        spec, description=description, definition=definition, server=visible(spec.server), waits=False
    )


def _is_json(value: Any, depth: int = MAX_DEPTH) -> bool:
    if isinstance(value, dict):
        return depth > 0 and all(isinstance(name, str) and _is_json(each, depth - 1) for name, each in value.items())
    if isinstance(value, list | tuple):
        return depth > 0 and all(_is_json(each, depth - 1) for each in value)
    return value is None or isinstance(value, str | int | float)


def vet_reply(request: Request[Any], reply: Reply) -> Reply:
    """Returns the reply if it is of the kind that was asked for and can be recorded, and else a failure."""
    if isinstance(reply, Secret | Sealed):  # Only the gateway hands out keys.
        fits = False
    elif isinstance(reply, Confidential):
        fits = isinstance(reply, _reply_type(type(request))) and request.sealed_reply
    elif isinstance(reply, NeedsApproval):
        fits = request.audited and len(msgspec.msgpack.encode(reply)) < MAX_PREVIEW
    elif isinstance(reply, Image):
        fits = type(request) is ToolCall and bool(re.fullmatch(r"image/[\w.+-]{1,40}", reply.media_type))
    else:
        fits = isinstance(reply, (Failure, _reply_type(type(request)))) and _can_be_recorded(request, reply)
    return reply if fits else Failure("unknown", "Outcome unknown: the machine's reply makes no sense for this call.")


def _reply_type(kind: type) -> Any:
    (wanted,) = typing.get_args(kind.__orig_bases__[0])  # type: ignore[attr-defined]
    return wanted


def _can_be_recorded(request: Request[Any], reply: Reply) -> bool:
    try:
        if request.audited:
            msgspec.json.encode([reply.outcome, reply.summary()[:1], redact(reply.audit_data())])
    except Exception:  # Its untyped parts are whatever the machine put there.
        return False
    return True
