"""The envelope, and the four kinds of message that it carries."""

from typing import Any, ClassVar

import msgspec

VERSION = 1

AGENT_GRANTS = ("chat", "board", "read", "write", "shell", "tools", "servers", "skills", "web")
GRANTS = (*AGENT_GRANTS, "audit", "keys")


class Record(msgspec.Struct, omit_defaults=True):
    """Plain data inside a message. Unknown fields are ignored, so a record grows by optional fields."""


class Message(Record, tag=True):
    """A body. Its class name is its tag on the wire."""


class Reply(Message):
    """The one answer to a request. It stays a struct until the edge, where `render` makes it text."""

    def render(self) -> str:
        return msgspec.json.encode(self).decode()

    def summary(self) -> str:
        """What the audit record says of it."""
        return self.render()

    def audit_data(self) -> dict[str, Any]:
        """Facts for the audit record beside the summary, such as an exit code or a diff."""
        return {}

    @property
    def outcome(self) -> str:
        """`ok`, or the kind of failure."""
        return "ok"

    @property
    def has_more(self) -> bool:
        """Whether it names its call as a job, whose record must then be kept."""
        return False

    def forwarding(self, call: bytes) -> tuple[str, Request[Any]] | None:
        """A reply that is not for the caller gives the target and the request that take the encoded call over."""
        return None


class Confidential(Reply):
    """A reply that may hold secret files. It travels sealed, so that Redis's log does not keep them."""


class Request[R: Reply](Message):
    """Asks one worker for a reply of type `R`, or a `Failure`."""

    repeatable: ClassVar[bool] = False
    audited: ClassVar[bool] = False
    """Whether the bus records it before it runs and when it ends."""

    durable: ClassVar[bool] = True
    """Whether it goes into Redis's log. One that does not is lost with a restart, and its caller sends it again."""

    sealed_reply: ClassVar[bool] = False
    """Whether its reply may be a `Secret` or `Confidential`, so that its envelope must ask for sealing."""

    @property
    def forwarded_call(self) -> bytes:
        """The encoded call that this request has taken over, if any. A failure of this request ends that call too."""
        return b""

    def describe(self) -> tuple[str, dict[str, Any]]:
        """Its name and arguments, as the audit record and an approval show them."""
        arguments = msgspec.to_builtins(self)
        return arguments.pop("type"), arguments


class RepeatableRequest[R: Reply](Request[R]):
    """The base of requests that are harmless to run a second time."""

    repeatable: ClassVar[bool] = True


class Note(Message):
    """Sent to the caller while its request is still running."""


class Event(Message):
    """Tells every worker that something changed."""


class Caller(msgspec.Struct, frozen=True, omit_defaults=True):
    """Who asks. Empty `machines` and `roots` mean no limit."""

    key: str
    label: str
    grants: tuple[str, ...] = ()
    machines: tuple[str, ...] = ()
    roots: tuple[str, ...] = ()
    for_owner: bool = False  # the owner, or the key that the owner's own commands use to act as an agent

    @property
    def is_owner(self) -> bool:
        return self.key == OWNER.key


OWNER = Caller("owner", "owner", GRANTS, for_owner=True)


class Envelope[B](msgspec.Struct, frozen=True):
    """One stream entry. Times are seconds since the epoch."""

    body: B
    id: str = ""
    parent: str = ""  # the request that a reply or a note belongs to
    target: str = ""  # a worker's name, or `machine:<name>`
    sent: float = 0
    deadline: float = 0  # a request never starts later than this
    caller: Caller = OWNER
    reply_to: str = ""
    approved: tuple[str, ...] = ()  # digests of what the owner agreed to
    version: int = VERSION
    seal_to: bytes = b""  # the caller's public key, for a reply that holds a secret
