"""Sessions of the revisions that shake hands.

A session's id carries what the handshake said, so it outlives this process. What is kept here belongs to one key,
which can crowd out no other's.
"""

import asyncio
import base64
import secrets
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from bus_schema.mcp_protocol import HANDSHAKE_REVISIONS
from services.gateway.mcp.jsonrpc import Json, Message, member
from services.gateway.mcp.subscriptions import Listener

SESSIONS_PER_KEY = 256
_FORMAT = "h1."


class Greeting(msgspec.Struct, array_like=True):
    revision: str = HANDSHAKE_REVISIONS[1]
    client: str = ""
    capabilities: Json = {}


@dataclass
class Session:
    greeting: Greeting
    listener: Listener = field(default_factory=Listener)
    log_level: str = "info"
    ended: bool = False
    running: dict[object, list[Callable[[], None]]] = field(default_factory=dict)
    """What cancels each request, by its id. Some clients use one id for several at once."""
    questions: dict[object, asyncio.Future[Message]] = field(default_factory=dict)

    def end(self) -> None:
        self.ended = True
        self.listener.hang_up()
        for cancel in [cancel for each in self.running.values() for cancel in each]:
            cancel()


def client_name(info: Json) -> str:
    return f"{info.get('name', '')} {info.get('version', '')}".strip()[:100]


def read_greeting(params: Json) -> Greeting:
    asked, declared = params.get("protocolVersion"), member(params, "capabilities")
    kinds = {"sampling": ("tools", "context"), "elicitation": ("form", "url"), "roots": ()}
    capabilities: Json = {
        kind: {mode: {} for mode in modes if mode in member(declared, kind)}
        for kind, modes in kinds.items()
        if declared.get(kind) is not None
    }
    revision = str(asked) if asked in HANDSHAKE_REVISIONS else HANDSHAKE_REVISIONS[-1]
    return Greeting(revision, client_name(member(params, "clientInfo")), capabilities)


class Sessions:
    def __init__(self) -> None:
        self._by_key: dict[str, OrderedDict[str, Session]] = {}

    def open(self, key: str, greeting: Greeting) -> tuple[str, Session]:
        said = base64.urlsafe_b64encode(msgspec.msgpack.encode(greeting)).decode().rstrip("=")
        id = f"{_FORMAT}{secrets.token_hex(12)}.{said}"
        return id, self._keep(key, id, Session(greeting))

    def find(self, key: str, id: str) -> Session | None:
        own = self._by_key.get(key)
        if own and (session := own.get(id)):
            own.move_to_end(id)
            return None if session.ended else session
        if not id.startswith(_FORMAT) or len(id) > 1000:
            return None
        try:
            greeting = msgspec.msgpack.decode(base64.urlsafe_b64decode(id.rpartition(".")[2] + "=="), type=Greeting)
        except ValueError, RecursionError:
            return None
        # A client can write any id, so it is read with the same care as a handshake.
        info = {"name": greeting.client}
        said = {"protocolVersion": greeting.revision, "capabilities": greeting.capabilities, "clientInfo": info}
        return self._keep(key, id, Session(read_greeting(said), Listener(has_missed=True)))

    def forget(self, key: str) -> None:
        self._by_key.pop(key, None)

    def _keep(self, key: str, id: str, session: Session) -> Session:
        own = self._by_key.setdefault(key, OrderedDict())
        if len(own) >= SESSIONS_PER_KEY:
            idle = (each for each, kept in own.items() if not kept.running and not kept.listener.is_open)
            own.pop(next(idle, next(iter(own)))).listener.hang_up()
        own[id] = session
        return session
