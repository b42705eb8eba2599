"""Settings for the fixture servers, and a client that shows the wire."""

import json
import shutil
import sys
from pathlib import Path

import httpx2

from bus_schema.mcp_protocol import META, STATELESS_REVISION
from tests.support.system import need, wait_until

SERVERS = Path(__file__).with_name("servers")


def npm_program(name):
    """One of the programs that `.ci/tools` installs from npm."""
    need("node")
    return shutil.which(name, path=Path(__file__).parents[2] / ".tools/node_modules/.bin") or need(name)


def fixture(name, script, *flags, **settings):
    return {"name": name, "command": sys.executable, "args": [str(SERVERS / f"{script}.py"), *flags]} | settings


def wait_for_tools(bridge, *names):
    wait_until(lambda: set(names) <= bridge.tools().keys(), 60, lambda: bridge.call("agent_list_servers"))


def messages_of(response):
    if response.headers["content-type"] == "application/json":
        return [response.json()]
    return [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data:")]


class RawClient:
    """`async with RawClient(bridge, revision) as client`: by POST alone."""

    def __init__(self, bridge, revision="2025-06-18", key=None, capabilities=None):
        self.revision, self.capabilities = revision, capabilities or {}
        headers = {"authorization": f"Bearer {key or bridge.own_key}", "accept": "application/json, text/event-stream"}
        self.http = httpx2.AsyncClient(base_url=bridge.url, headers=headers, timeout=90, trust_env=False, verify=False)

    async def __aenter__(self):
        if self.revision != STATELESS_REVISION:
            info = {"name": "wire", "version": "1"}
            hello = {"protocolVersion": self.revision, "capabilities": self.capabilities, "clientInfo": info}
            response = await self.post("initialize", hello)
            assert response.json()["result"]["protocolVersion"] == self.revision
            self.http.headers["mcp-session-id"] = response.headers["mcp-session-id"]
        self.http.headers["mcp-protocol-version"] = self.revision
        return self

    async def __aexit__(self, *_):
        await self.http.aclose()

    def request(self, method, params=None, id=1, path="/mcp"):
        params, headers = params or {}, {}
        if self.revision == STATELESS_REVISION:
            meta = {f"{META}protocolVersion": STATELESS_REVISION, f"{META}clientCapabilities": self.capabilities}
            params = params | {"_meta": meta | params.get("_meta", {})}
            name = params.get("name") or params.get("uri")
            headers = {"mcp-method": method} | ({"mcp-name": name} if name else {})
        message = {"jsonrpc": "2.0", "method": method, "params": params} | ({} if id is None else {"id": id})
        return self.http.build_request("POST", path, json=message, headers=headers)

    async def post(self, *what, **options):
        return await self.http.send(self.request(*what, **options))

    async def ask(self, method, params=None):
        return messages_of(await self.post(method, params))[-1]

    async def call(self, tool, /, **arguments):
        """The whole JSON-RPC answer."""
        return await self.ask("tools/call", {"name": tool, "arguments": arguments})

    async def text(self, tool, /, **arguments):
        return (await self.call(tool, **arguments))["result"]["content"][0]["text"]

    async def events(self, request):
        """The messages of a stream, as they come."""
        response = await self.http.send(request, stream=True)
        try:
            async for event in httpx2.EventSource(response):
                yield event.json()
        finally:
            await response.aclose()
