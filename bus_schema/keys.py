"""Keys, and the owner's requests about them. The gateway serves these."""

from typing import ClassVar

from bus_schema.base import Caller, Event, Record, RepeatableRequest, Reply, Request


class Key(Record):
    """What a key allows. Empty `machines`, `roots` and `tools` mean no limit."""

    id: str
    label: str
    grants: tuple[str, ...]
    issued: float
    expires: float
    machines: tuple[str, ...] = ()
    roots: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()  # globs
    offers: tuple[str, ...] = ()  # what a machine that logs in with it may serve: shell, files
    parent: str = ""
    owner: bool = False  # the key that the owner's own commands use
    revoked: float = 0

    @property
    def caller(self) -> Caller:
        return Caller(self.id, self.label, self.grants, self.machines, self.roots, self.owner)


class KeyUse(Record):
    uses: int = 0
    bytes: int = 0
    last: float = 0
    address: str = ""
    client: str = ""
    via: str = ""  # the public address that it last used, or was handed out with


class Secret(Reply):
    """A reply that must not be stored as it is."""


class Sealed(Reply):
    """A `Secret` on its way."""

    data: bytes

    def render(self) -> str:
        return "The key was made, but only the call that asked could read it. Revoke it, and make another."


class KeyCreated(Secret):
    key: Key
    secret: str  # shown once; only its hash is stored
    bundle: str = ""
    warnings: list[str] = []

    def render(self) -> str:
        login = [f"On the other machine: hawser login {self.bundle}"] if self.bundle else []
        return "\n".join([f"Key {self.key.id}, shown only now: {self.secret}", *login, *self.warnings])

    def summary(self) -> str:
        return self.key.id


class CreateKey(Request[KeyCreated]):
    sealed_reply: ClassVar[bool] = True

    label: str
    grants: tuple[str, ...] = ("chat",)
    machines: tuple[str, ...] = ()
    roots: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    offers: tuple[str, ...] = ()
    ttl_days: float | None = None
    parent: str = ""


class KeyList(Reply):
    keys: list[Key] = []
    use: dict[str, KeyUse] = {}


class ListKeys(RepeatableRequest[KeyList]):
    include_revoked: bool = False


class RevokeKey(Request[KeyList]):
    """Answered with the key and all its descendants."""

    id: str


class CheckKey(RepeatableRequest[KeyList]):
    """Answered with the live key that has this hash."""

    hash: str


class KeysChanged(Event):
    """Keys were made, or ended by revocation or expiry."""

    ids: tuple[str, ...]
    ended: bool = False


class KeysUsed(Event):
    """These keys made a call since the last such event, or have one in flight."""

    ids: tuple[str, ...]
    targets: dict[str, tuple[str, ...]] = {}  # by key: where its tool calls went
