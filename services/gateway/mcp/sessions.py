"""Sessions of the revisions that shake hands.

A session's id carries what the handshake said, so it outlives this process. What is kept here belongs to one key,
which can crowd out no other's.
"""

import asyncio
import base64
import secrets
from collections import OrderedDict
from collections.abc import Callable

import msgspec

from bus_schema.mcp_protocol import HANDSHAKE_REVISIONS
from services.gateway.mcp.jsonrpc import Json, Message, member
from services.gateway.mcp.subscriptions import Listener

SESSIONS_PER_KEY = 256
_FORMAT = "h1."


class Handshake(msgspec.Struct, array_like=True):
    revision: str = HANDSHAKE_REVISIONS[1]
    client: str = ""
    capabilities: Json = {}


class Session(msgspec.Struct):
    handshake: Handshake
    listener: Listener = msgspec.field(default_factory=Listener)
    log_level: str = "info"
    ended: bool = False
    running: dict[Callable[[], None], object] = {}
    """This maps what cancels each request to its id. Some clients use one id for several at once."""
    questions: dict[object, asyncio.Future[Message]] = {}

    def end(self) -> None:
        self.ended = True
        self.listener.hang_up()
        for cancel in self.running:
            cancel()

    def receive(self, message: Message) -> None:
        """Takes a notification, or the client's answer to a server's question."""
        if message.method == "notifications/cancelled":
            cancels = [cancel for cancel, id in self.running.items() if id == (message.params or {}).get("requestId")]
            if len(cancels) == 1:  # Of two requests with one id, nobody can tell which is meant.
                cancels[0]()
        elif not message.method and message.id in self.questions and not self.questions[message.id].done():
            self.questions[message.id].set_result(message)


def client_name(info: Json) -> str:
    return f"{info.get('name', '')} {info.get('version', '')}".strip()[:100]


def read_handshake(params: Json) -> Handshake:
    asked = params.get("protocolVersion")
    declared = member(params, "capabilities")
    kinds = {"sampling": ("tools", "context"), "elicitation": ("form", "url"), "roots": ()}
    capabilities: Json = {
        kind: {mode: {} for mode in modes if mode in member(declared, kind)}
        for kind, modes in kinds.items()
        if declared.get(kind) is not None
    }
    revision = str(asked) if asked in HANDSHAKE_REVISIONS else HANDSHAKE_REVISIONS[-1]
    return Handshake(revision, client_name(member(params, "clientInfo")), capabilities)


class Sessions:
    def __init__(self) -> None:
        self._by_key: dict[str, OrderedDict[str, Session]] = {}

    def open(self, key: str, handshake: Handshake) -> tuple[str, Session]:
        said = base64.urlsafe_b64encode(msgspec.msgpack.encode(handshake), padded=False).decode()
        id = f"{_FORMAT}{secrets.token_hex(12)}.{said}"
        return id, self._keep(key, id, Session(handshake))

    def find(self, key: str, id: str) -> Session | None:
        own = self._by_key.get(key)
        if own and id in own:
            own.move_to_end(id)
            return None if own[id].ended else own[id]
        if not id.startswith(_FORMAT) or len(id) > 1000:
            return None
        try:
            handshake = msgspec.msgpack.decode(base64.urlsafe_b64decode(id.rpartition(".")[2]), type=Handshake)
        except ValueError, RecursionError:
            return None
        # A client can write any id, so it is read with the same care as a handshake.
        info = {"name": handshake.client}
        said = {"protocolVersion": handshake.revision, "capabilities": handshake.capabilities, "clientInfo": info}
        return self._keep(key, id, Session(read_handshake(said), Listener(has_missed=True)))

    def forget(self, key: str) -> None:
        self._by_key.pop(key, None)

    def _keep(self, key: str, id: str, session: Session) -> Session:
        own = self._by_key.setdefault(key, OrderedDict())
        if len(own) >= SESSIONS_PER_KEY:
            idle = (each for each, kept in own.items() if not kept.running and not kept.listener.stream)
            evicted = own.pop(next(idle, next(iter(own))))
            evicted.listener.hang_up()
        own[id] = session
        return session
