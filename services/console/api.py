"""What the page may ask: each endpoint with the type of its arguments."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec

from bus_schema import approvals, board, calls, keys
from bus_schema.audit import AUDIT, SearchAudit
from bus_schema.base import Reply, Request
from bus_schema.diff import ListDiff, ReadDiff
from bus_schema.files import ListChanges, Undo, UndoSelected
from bus_schema.link import HUB, ForgetMachine, ReconnectMachine
from bus_schema.mcp import McpResult, RefreshServers, servers_of
from bus_schema.streams import GATEWAY
from bus_schema.tunnel import TUNNEL, SetTunnel, TunnelState
from services.console import activity, preferences
from services.console.context import Console
from services.lib.bus.serving import is_paused
from services.lib.client_guides import CLIENTS, Guide, guide, invitation
from services.lib.config.tunnel_switch import switch_tunnel
from services.lib.tools import Failed, Invalid

ANSWER_SEC = 30
WAIT_SEC = 610  # a little more than a tool may wait on purpose
CHOSEN_BY_THE_PAGE = ""

# The requests that the page may send as they are, and who serves each.
_TARGETS: dict[type[Request[Any]], str] = {
    SearchAudit: AUDIT,
    SetTunnel: TUNNEL,
    **dict.fromkeys((Undo, UndoSelected, ListChanges, ListDiff, ReadDiff, RefreshServers), CHOSEN_BY_THE_PAGE),
    **dict.fromkeys((ReconnectMachine, ForgetMachine), HUB),
    calls.ListTools: GATEWAY,
    **dict.fromkeys((approvals.Approve, approvals.Deny, approvals.SetPaused), GATEWAY),
    **dict.fromkeys((keys.ListKeys, keys.CreateKey, keys.RevokeKey), GATEWAY),
    **dict.fromkeys((board.ListTasks, board.ShowTask, board.AddTask, board.ChangeTask), board.BOARD),
    **dict.fromkeys((board.ListMail, board.PostMail), board.BOARD),
}


class Nothing(msgspec.Struct):
    pass


class Question(msgspec.Struct):
    request: dict[str, Any]
    target: str = ""


class Connection(msgspec.Struct):
    client: str
    key: keys.CreateKey
    remote: bool = False


async def ask(console: Console, question: Question) -> Reply:
    kind = next((kind for kind in _TARGETS if kind.__name__ == question.request.get("type")), None)
    if kind is None:
        raise Invalid("The console does not send that request.")
    target = _TARGETS[kind] or question.target
    if not _TARGETS[kind]:
        _require_connected(console, target)
    timeout = WAIT_SEC if kind in (ListDiff, ReadDiff) else ANSWER_SEC  # A large file takes long to compare.
    reply: Reply = await console.bus.call(target, msgspec.convert(question.request, kind), timeout=timeout)
    return reply


def _require_connected(console: Console, target: str) -> None:
    offer = console.catalogue.offers.get(target)
    if not offer:
        raise Invalid(f"{target[:80]} is no longer part of this bridge.")
    if offer.presence and not offer.presence.online:
        raise Invalid("That machine is not connected. Try again when it is.")


async def state(console: Console, _: Nothing) -> dict[str, Any]:
    """Returns what the page shows around every view."""
    settings = console.settings.now
    waiting = None
    with suppress(Failed):
        waiting = await console.bus.call(GATEWAY, approvals.ListApprovals(), timeout=3)
    offers = console.catalogue.offers
    problems = [console.settings.problem, "" if waiting else "The gateway does not answer. Run `hawser doctor`."]
    return {
        "paused": await is_paused(console.bus),
        "approvals": waiting,
        "problems": list(filter(None, problems)),
        "offers": [msgspec.structs.replace(offer, tools=[], extras={}) for offer in offers.values()],
        "servers": [
            {"target": target} | {name: getattr(server, name) for name in ("name", "state", "detail", "runs", "tools")}
            for target, offer in offers.items()
            for server in servers_of(offer)
        ],
        "tunnel": (TUNNEL in offers and offers[TUNNEL].extras.get("tunnel")) or TunnelState("off"),
        "gateway": {"host": settings.gateway.host, "port": settings.gateway.port, "url": settings.gateway.public_url},
        "board": settings.board.enabled,
        "clients": [{"name": name, "title": each.title, "grants": each.grants} for name, each in CLIENTS.items()],
    }


async def connect(console: Console, asked: Connection) -> Guide:
    if asked.client not in CLIENTS:
        raise Invalid(f"The clients are: {', '.join(CLIENTS)}.")
    invited = await console.bus.call(GATEWAY, invitation(asked.client, asked.key, remote=asked.remote))
    return guide(asked.client, invited, asked.remote)


async def open_tunnel(console: Console, _: Nothing) -> TunnelState:
    switch_tunnel(True)  # The launcher then starts the tunnel's worker.
    return await console.bus.call(TUNNEL, SetTunnel(True, wait_sec=20), timeout=ANSWER_SEC)


async def run_tool(console: Console, request: calls.RunTool) -> dict[str, Any]:
    try:
        reply = await console.bus.call(GATEWAY, request, timeout=console.settings.now.gateway.patience_sec + WAIT_SEC)
    except Failed as error:
        reply = error.failure
    blocks = reply.result.get("content", ()) if isinstance(reply, McpResult) else ()
    images = [{"data": each.get("data"), "media_type": each.get("mimeType")} for each in blocks if "data" in each]
    return {
        "text": reply.render(),
        "outcome": reply.outcome,
        "images": [reply] if isinstance(reply, calls.Image) else images,
    }


ENDPOINTS: dict[str, tuple[type, Callable[[Console, Any], Awaitable[object]]]] = {
    "ask": (Question, ask),
    "state": (Nothing, state),
    "connect": (Connection, connect),
    "tunnel": (Nothing, open_tunnel),
    "run": (calls.RunTool, run_tool),
    "recent": (Nothing, activity.recent),
    "news": (activity.Position, activity.news),
    "running": (Nothing, activity.running),
    "output": (activity.OwnedCall, activity.output),
    "stop": (activity.CallId, activity.stop),
    "settings": (Nothing, preferences.show),
    "save": (preferences.Edit, preferences.save),
}
