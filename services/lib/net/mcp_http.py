"""The rules that every client of MCP over HTTP follows. It imports little, so that `hawser call` starts fast."""

import base64
import re
from typing import Any

from bus_schema.mcp_protocol import META, STATELESS_REVISION

EVENT_STREAM = "text/event-stream"
POST_HEADERS = {"accept": f"application/json, {EVENT_STREAM}", "content-type": "application/json"}
SESSION_ID = "mcp-session-id"
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_PLAIN = re.compile(r"(?!=\?)[!-~](?:[ -~]*[!-~])?")


def stateless_meta(client: dict[str, str], capabilities: dict[str, Any]) -> dict[str, Any]:
    """Returns the `_meta` that each request carries in place of a handshake."""
    return {
        f"{META}protocolVersion": STATELESS_REVISION,
        f"{META}clientInfo": client,
        f"{META}clientCapabilities": capabilities,
    }


def revision_of(message: dict[str, Any]) -> str:
    """Returns the revision that a stateless message names, and "" for any other message."""
    try:
        return str(message["params"]["_meta"][f"{META}protocolVersion"])
    except KeyError, TypeError:
        return ""


def routing_headers(message: dict[str, Any]) -> dict[str, str]:
    """Returns what a stateless message must repeat outside its body."""
    if not (revision := revision_of(message)):
        return {}
    method = message.get("method")
    name = message["params"].get(_NAMED_BY.get(str(method)))
    fields = {"mcp-protocol-version": revision, "mcp-method": method, "mcp-name": name}
    return {field: _header_value(value) for field, value in fields.items() if isinstance(value, str)}


def session_headers(revision: str, session_id: str | None) -> dict[str, str]:
    """Returns what each request must carry after the handshake. A server need not give an id."""
    return {"mcp-protocol-version": revision} | ({SESSION_ID: session_id} if session_id else {})


def is_event_stream(headers: Any) -> bool:
    return str(headers.get("content-type")).lower().startswith(EVENT_STREAM)


def _header_value(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="
