"""A blocking client of the gateway. It acts as an agent, with a login or with the key kept in the home.

It imports little, since `hawser call` is run in loops.
"""

import base64
import http.client
import json
from typing import Any
from urllib.parse import unquote, urlsplit
lazy from urllib.request import getproxies, proxy_bypass

from services.lib.config.addresses import saved_addresses
from services.lib.config.home import home_dir, home_secret
from services.lib.config.loopback import is_loopback
from services.lib.net.mcp_http import POST_HEADERS, is_event_stream, routing_headers, stateless_meta

LOGIN_FILE = "login.json"
LOGIN_VERSION = 1
TIMEOUT_SEC = 660  # This is above the longest wait that a tool offers.
_META = stateless_meta({"name": "hawser", "version": "cli"}, {})


class GatewayError(ConnectionError):
    """Its message is one sentence for the user. `status` is 0 where there was no answer."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class GatewayClient:
    def __init__(self, url: str, key: str, timeout: float = TIMEOUT_SEC) -> None:
        self.url = url.rstrip("/")
        self.key = key
        self.timeout = timeout

    @classmethod
    def here(cls, timeout: float = TIMEOUT_SEC) -> GatewayClient:
        """Returns a client of the bridge that this machine logged in to, or else its own."""
        if saved := saved_login():
            return cls(saved["gateway"], saved["key"], timeout)
        if not (addresses := saved_addresses()):
            raise GatewayError("No bridge is running. Start one with `hawser up`, or join one with `hawser login`.")
        return cls(addresses["gateway"], home_secret("agent"), timeout)

    def open(
        self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None
    ) -> http.client.HTTPResponse:
        """A dict is sent as JSON, and any other body as `http.client` takes it."""
        fields = {"Authorization": f"Bearer {self.key}"} | (headers or {})
        if isinstance(body, dict):
            body = json.dumps(body).encode()
            fields["content-type"] = "application/json"
        try:
            response = _request(method, self.url + path, body, fields, self.timeout)
        except (OSError, http.client.HTTPException) as error:
            advice = "Start it with `hawser up`" if is_loopback(self.url) else "`hawser doctor` says more"
            raise GatewayError(f"No answer from {self.url} ({error}). Is the bridge up? {advice}.") from None
        if response.status >= 300:
            raise GatewayError(_error_message(response), response.status)
        return response

    def rest(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        return json.load(self.open(method, path, body))

    def mcp(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": _META}}
        response = self.open("POST", "/mcp", message, POST_HEADERS | routing_headers(message))
        try:
            data = response.read()
            if is_event_stream(response.headers):
                data = [line[5:] for line in data.splitlines() if line.startswith(b"data:")][-1]
            answer = json.loads(data)
        except OSError, http.client.HTTPException, IndexError, ValueError:
            raise GatewayError("The bridge went away mid-call. `hawser call get_job` lists what went on.") from None
        if "error" in answer:
            raise GatewayError(answer["error"]["message"], response.status)
        return dict(answer["result"])

    def call(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        return self.mcp("tools/call", {"name": tool, "arguments": arguments})


def saved_login() -> dict[str, Any]:
    """Returns an empty dict if this machine has not logged in."""
    path = home_dir() / LOGIN_FILE
    try:
        saved = dict(json.loads(path.read_bytes()))
        if saved.get("version", LOGIN_VERSION) > LOGIN_VERSION:
            raise GatewayError(f"{path} is from a newer Hawser. Update Hawser here, or run `hawser login` again.")
        return saved | {"gateway": saved["gateway"], "key": saved["key"]}
    except FileNotFoundError:
        return {}
    except ValueError, TypeError, KeyError:
        raise GatewayError(f"{path} is damaged. Run `hawser login` again, or `hawser logout`.") from None


def is_healthy(url: str) -> bool:
    try:
        with _request("GET", f"{url.rstrip('/')}/healthz", None, {}, 5) as response:
            return response.status == 200
    except OSError, http.client.HTTPException:
        return False


def _request(method: str, url: str, body: Any, headers: dict[str, str], timeout: float) -> http.client.HTTPResponse:
    """`urllib.request` would send a proxy's password in the clear where the proxy's address begins with https://."""
    parts = urlsplit(url)
    target = url.removeprefix(f"{parts.scheme}://{parts.netloc}")
    proxy, credentials = _proxy_for(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    connection = kind(proxy or parts.netloc, timeout=timeout)
    if proxy and parts.scheme == "https":
        connection.set_tunnel(parts.netloc, headers=credentials)
    elif proxy:
        target = url
        headers = headers | credentials
    connection.request(method, target, body, headers | {"Connection": "close"})
    return connection.getresponse()


def _proxy_for(url: str) -> tuple[str, dict[str, str]]:
    """Returns the address of the proxy that the environment names, if any, and the header that it wants."""
    parts = urlsplit(url)
    named = None if is_loopback(url) else getproxies().get(parts.scheme)
    if not named or proxy_bypass(parts.netloc):
        return "", {}
    proxy = urlsplit(named if "//" in named else f"http://{named}")
    if proxy.scheme != "http":
        raise OSError(f"Hawser needs an http:// proxy, not {proxy.scheme}://; name one, or list the bridge in NO_PROXY")
    user, _, address = proxy.netloc.rpartition("@")
    token = base64.b64encode(unquote(user).encode()).decode()
    return address if proxy.port else f"{address}:80", {"Proxy-Authorization": f"Basic {token}"} if user else {}


def _error_message(response: http.client.HTTPResponse) -> str:
    try:
        error = json.loads(response.read(65536))["error"]
        return str(error["message"] if isinstance(error, dict) else error)
    except ValueError, KeyError, TypeError:
        return f"The bridge answered {response.status} {response.reason}."
