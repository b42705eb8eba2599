"""A light MCP client for loopback, so that the load costs little of the CPU that it measures."""

import asyncio
import ipaddress
import itertools
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any, Self
from urllib.parse import urlsplit

Json = dict[str, Any]
SESSION, STATELESS = "2025-06-18", "2026-07-28"
_INFO = {"name": "benchmark", "version": "1"}
_ENVELOPE = {"protocolVersion": STATELESS, "clientInfo": _INFO, "clientCapabilities": {}}
_META = {f"io.modelcontextprotocol/{key}": value for key, value in _ENVELOPE.items()}
_ids = itertools.count(1)


class CallError(Exception):
    """The server answered, but not with the expected successful result."""


FAILURES = (CallError, OSError, EOFError, ValueError, asyncio.LimitOverrunError)


class Client:
    """One keep-alive connection, one call at a time: `async with Client(url) as client`."""

    def __init__(
        self, url: str, headers: Mapping[str, str] | None = None, revision: str = SESSION, timeout: float = 10.0
    ) -> None:
        parts, loopback = urlsplit(url), False
        host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname or ""
        with suppress(ValueError):  # Names are never resolved.
            loopback = ipaddress.ip_address(host).is_loopback
        if parts.scheme != "http" or not loopback:
            raise ValueError(f"refusing {url!r}: only http:// on a loopback address is allowed")
        self.revision, self.timeout, self._address = revision, timeout, (host, parts.port or 80)
        self._target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self.headers = {
            "host": parts.netloc,
            "content-type": "application/json",
            "accept": "application/json, text/event-stream",
            "mcp-protocol-version": revision,
        } | {name.lower(): value for name, value in (headers or {}).items()}
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def __aenter__(self) -> Self:
        self._owner = self.revision == SESSION and "mcp-session-id" not in self.headers
        if self._owner:
            hello = {"protocolVersion": SESSION, "capabilities": {}, "clientInfo": _INFO}
            try:
                agreed = await self.request("initialize", hello)
                self.headers["mcp-protocol-version"] = agreed.get("protocolVersion", SESSION)
                await self._http("POST", b'{"jsonrpc":"2.0","method":"notifications/initialized"}', {})
            except BaseException:
                self._disconnect()
                raise
        return self

    async def __aexit__(self, *exc: object) -> None:
        if self._owner and "mcp-session-id" in self.headers:
            with suppress(*FAILURES):  # Servers may decline to end a session.
                await self._http("DELETE", b"", {})
        self._disconnect()

    async def call(self, tool: str, arguments: Json | None = None, expect: str = "") -> Json:
        """Return the tool's result; raise CallError on isError or if no value has `expect`."""
        result = await self.request("tools/call", {"name": tool, "arguments": arguments or {}})
        if result.get("isError") or (expect and not _contains(result, expect)):
            raise CallError(f"unexpected result: {json.dumps(result)[:300]}")
        return result

    async def request(self, method: str, params: Json) -> Json:
        """Send one JSON-RPC request and return its result, from a JSON or an SSE reply."""
        request_id, routing = next(_ids), {}
        if self.revision == STATELESS:
            params, routing = params | {"_meta": _META}, {"mcp-method": method}
            routing |= {"mcp-name": params["name"]} if "name" in params else {}
        message = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        kind, body = await self._http("POST", json.dumps(message).encode(), routing)
        payloads = [body]
        if kind.startswith("text/event-stream"):
            payloads = [
                b"\n".join(ln[5:] for ln in event.split(b"\n") if ln.startswith(b"data:"))
                for event in body.replace(b"\r\n", b"\n").split(b"\n\n")
            ]
        for payload in filter(bytes.strip, payloads):
            match json.loads(payload):
                case {"id": reply_id, "result": dict(result)} if reply_id == request_id:
                    return result
        raise CallError(f"no result for {method}: {body[:300]!r}")

    async def _http(self, verb: str, body: bytes, extra: Mapping[str, str]) -> tuple[str, bytes]:
        fields = {**self.headers, **extra, "content-length": len(body)}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        try:
            async with asyncio.timeout(self.timeout):
                self._streams = self._streams or await asyncio.open_connection(*self._address)
                reader, writer = self._streams
                writer.write(f"{verb} {self._target} HTTP/1.1\r\n{head}\r\n".encode() + body)
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
                reply = {k.lower(): v.strip() for k, _, v in (ln.partition(":") for ln in lines)}
                status, close = int(first[9:12]), reply.get("connection", "").lower() == "close"
                if reply.get("transfer-encoding", "").lower() == "chunked":
                    body = b"".join([chunk async for chunk in _chunks(reader)])
                elif "content-length" in reply or status == 204:
                    body = await reader.readexactly(int(reply.get("content-length", 0)))
                else:
                    body, close = await reader.read(), True
            if status >= 300:
                raise CallError(f"HTTP {status}: {body[:300]!r}")
        except BaseException:
            self._disconnect()  # A half-read reply would corrupt the next call.
            raise
        if close or first.startswith("HTTP/1.0"):
            self._disconnect()
        if "mcp-session-id" in reply:
            self.headers["mcp-session-id"] = reply["mcp-session-id"]
        return reply.get("content-type", ""), body

    def _disconnect(self) -> None:
        if self._streams:
            self._streams[1].close()
        self._streams = None


async def _chunks(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while size := int((await reader.readuntil(b"\r\n")).split(b";")[0], 16):
        yield (await reader.readexactly(size + 2))[:-2]
    while await reader.readuntil(b"\r\n") != b"\r\n":  # Trailers.
        pass


def _contains(value: object, text: str) -> bool:
    if isinstance(value, dict | list):
        return any(_contains(v, text) for v in (value.values() if isinstance(value, dict) else value))
    return text in str(value)
