"""MCP traffic that crosses the bus as it is."""

from typing import Any, ClassVar

from bus_schema.base import Reply, Request


class McpResult(Reply):
    """A result as MCP's JSON has it."""

    result: dict[str, Any]

    def render(self) -> str:
        return "\n".join(block.get("text", f"[{block.get('type')}]") for block in self.result.get("content", ()))

    @property
    def outcome(self) -> str:
        return "error" if self.result.get("isError") else "ok"


class McpRequest(Request[McpResult]):
    """A request other than a tool call, such as `prompts/get`."""

    audited: ClassVar[bool] = True

    method: str
    params: dict[str, Any] = {}
    server: str = ""

    def describe(self) -> tuple[str, dict[str, Any]]:
        return self.method, self.params
