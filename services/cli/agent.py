"""An agent's way in: through the gateway, with a login or with the key kept in the home.

It imports little, since `hawser call` is run in loops.
"""

import http.client
import json
from typing import Any
from urllib.parse import urlsplit

from services.config.addresses import saved_addresses
from services.config.home import home_dir, home_secret

REVISION = "2026-07-28"
TIMEOUT_SEC = 660  # above the longest wait that a tool offers
_CLIENT = {"protocolVersion": REVISION, "clientInfo": {"name": "hawser", "version": "cli"}, "clientCapabilities": {}}


class GatewayError(ConnectionError):
    """Its message is one sentence for the user. `status` is 0 where there was no answer."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Agent:
    def __init__(self, url: str, key: str) -> None:
        self.url, self.key = url.rstrip("/"), key

    @classmethod
    def here(cls) -> "Agent":
        """The bridge that this machine logged in to, or else its own."""
        login = home_dir() / "login.json"
        if login.exists():
            saved = json.loads(login.read_bytes())
            return cls(saved["gateway"], saved["key"])
        if not (addresses := saved_addresses()):
            raise GatewayError("No bridge is running. Start one with `hawser up`, or join one with `hawser login`.")
        return cls(addresses["gateway"], home_secret("agent"))

    def open(
        self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None
    ) -> http.client.HTTPResponse:
        """A response to read from. A dict is sent as JSON, and any other body as `http.client` takes it."""
        fields = {"Authorization": f"Bearer {self.key}"} | (headers or {})
        if isinstance(body, dict):
            body, fields["Content-Type"] = json.dumps(body).encode(), "application/json"
        try:
            connection = _connect(self.url, TIMEOUT_SEC)
            connection.request(method, urlsplit(self.url).path + path, body, fields)
            response = connection.getresponse()
        except (OSError, http.client.HTTPException) as error:
            raise GatewayError(
                f"No answer from {self.url} ({error}). Is the bridge up? Start it with `hawser up`."
            ) from None
        if response.status >= 300:
            raise GatewayError(_complaint(response), response.status)
        return response

    def rest(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        return json.load(self.open(method, path, body))

    def mcp(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        meta = {f"io.modelcontextprotocol/{name}": value for name, value in _CLIENT.items()}
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
        headers = {
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": REVISION,
            "Mcp-Method": method,
        }
        response = self.open(
            "POST", "/mcp", message, headers | ({"Mcp-Name": params["name"]} if "name" in params else {})
        )
        try:
            data = response.read()
            if response.headers.get_content_type() == "text/event-stream":
                data = [line[5:] for line in data.splitlines() if line.startswith(b"data:")][-1]
            answer = json.loads(data)
        except (OSError, http.client.HTTPException, IndexError, ValueError):
            raise GatewayError("The bridge went away mid-call. `hawser call get_job` lists what went on.") from None
        if "error" in answer:
            raise GatewayError(answer["error"]["message"], response.status)
        return dict(answer["result"])

    def call(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        return self.mcp("tools/call", {"name": tool, "arguments": arguments})


def is_healthy(url: str) -> bool:
    connection = _connect(url, 5)
    try:
        connection.request("GET", "/healthz")
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


def _connect(url: str, timeout: float) -> http.client.HTTPConnection:
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    return kind(parts.netloc, timeout=timeout)


def _complaint(response: http.client.HTTPResponse) -> str:
    try:
        error = json.loads(response.read(65536))["error"]
        return str(error["message"] if isinstance(error, dict) else error)
    except (ValueError, KeyError, TypeError):
        return f"The bridge answered {response.status} {response.reason}."
