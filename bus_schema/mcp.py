"""MCP traffic that crosses the bus as it is, and the state of the servers behind the bridge."""

from typing import Any, ClassVar, Literal

import msgspec

from bus_schema.base import Note, Record, RepeatableRequest, Reply, Request
from bus_schema.calls import Text
from bus_schema.catalogue import Offer

PROXY = "mcp_proxy"
SERVERS = "servers"
"""The grant, and the name of the `ServerState` list in an offer's extras."""
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
INPUT_SEC = 300
"""How long a server's question waits for the client's answer."""


def text_of(result: dict[str, Any]) -> str:
    """The text of a tool's result, whatever shape a server gave it."""
    content = result.get("content")
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    return "\n".join(str(block.get("text", f"[{block.get('type')}]")) for block in blocks)


class McpResult(Reply):
    """A result as MCP's JSON has it."""

    result: dict[str, Any]
    recorded: str = ""  # stands for it in the audit record, where it holds a secret
    structured: bytes = b""  # a large `structuredContent`, left as JSON: parsing it would hold up other calls

    def whole(self) -> dict[str, Any]:
        """The result with its structured content, ready to be encoded as JSON."""
        return self.result | ({"structuredContent": msgspec.Raw(self.structured)} if self.structured else {})

    def render(self) -> str:
        return "The server asks the client for input." if self.needs_input else text_of(self.result)

    def summary(self) -> str:
        return self.recorded or self.render()

    @property
    def needs_input(self) -> bool:
        return self.result.get("resultType") == "input_required"

    @property
    def outcome(self) -> str:
        return "error" if self.result.get("isError") else "ok"


class McpError(Reply):
    """A server's JSON-RPC error."""

    code: int
    message: str
    data: Any = None

    def render(self) -> str:
        return f"MCP error {self.code}: {self.message}"

    @property
    def outcome(self) -> str:
        return "error"


class Relay(Record):
    """What a server must know of the client: the shape of `ToolCall.relay` and `McpRequest.relay`."""

    capabilities: dict[str, Any] = {}
    log_level: str = ""  # empty: no log messages
    meta: dict[str, Any] = {}
    responses: dict[str, Any] | None = None  # the client's answers to a result that asked for input
    state: str | None = None  # and that result's `requestState`
    gives_up: str = ""  # why the client will not answer that result


class McpRequest(Request[Reply]):
    """A request other than a tool call, such as `prompts/get`. Answered with `McpResult` or `McpError`."""

    audited: ClassVar[bool] = True

    method: str
    params: dict[str, Any] = {}
    server: str = ""
    wants_progress: bool = False
    relay: dict[str, Any] = {}

    def describe(self) -> tuple[str, dict[str, Any]]:
        return self.method, self.params | ({"server": self.server} if self.server else {})


class McpLog(Note):
    params: dict[str, Any]  # of `notifications/message`


class ServerState(Record):
    name: str
    state: Literal["ready", "failed", "not_started"]
    detail: str = ""  # why it is not ready, or how it last ended; with the end of its stderr
    runs: str = ""  # its program's name, or its host
    pid: int = 0
    tools: int = 0
    prefix: str = ""
    instructions: str = ""
    capabilities: tuple[str, ...] = ()  # of: resources, subscribe, completions
    prompts: list[dict[str, Any]] = []  # under the names that clients see
    resources: list[str] = []  # the first URIs, to find the server that has one
    templates: list[str] = []
    resource_changes: int = 0


def servers_of(offer: Offer) -> list[ServerState]:
    try:
        return msgspec.convert(offer.extras.get(SERVERS, []), list[ServerState])
    except msgspec.ValidationError:  # A machine may send anything.
        return []


class ServerList(Reply):
    servers: list[ServerState] = []


class ListServers(RepeatableRequest[ServerList]):
    """Asks `mcp_proxy` or a joined machine."""


class RefreshServers(RepeatableRequest[ServerList]):
    """Reads the config again, retries what failed, and lists anew what is ready."""

    server: str = ""  # empty: all
    restart: bool = False  # also what is ready


class DropWaiting(RepeatableRequest[Text]):
    """Cancels the calls that wait for a client's answer. They are not on the bus meanwhile, so no `Halt` finds them."""

    before: float  # a call sent later, as after a pause has ended, stays
    keys: tuple[str, ...] | None = None  # None: every key


class Updates(Reply):
    count: int = 0


class WatchResource(RepeatableRequest[Updates]):
    """Answered once a resource's count of updates is not `seen`, or after a while. Asking keeps it subscribed."""

    server: str
    uri: str
    seen: int
