"""Bounds on HTTP connections that uvicorn lacks: their number, the size of a head, and the pace of both directions."""

import asyncio
import functools
import json
import sys
import time
from contextlib import suppress
from http import HTTPStatus
from typing import cast
lazy import resource

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from services.lib.net.write_buffer import buffered

MAX_CONNECTIONS = 4096
SPARE_FILES = 128
MAX_HEAD = 64 << 10
HEAD_SEC = 10
BODY_SEC = 30
BODY_BYTES_PER_SEC = 1024  # each such amount buys a body one more second
STALLED_READER_SEC = 60
KEEP_ALIVE_SEC = 95  # longer than cloudflared and Caddy keep an idle connection

# A connection's phase is what it waits for. When there are too many connections, the lowest phase goes first.
_HEAD, _NEXT_REQUEST, _BODY, _RESPONSE = range(4)
_NOT_HTTP = "That is not an HTTP/1.1 request."


def allow_open_files(wanted: int) -> int:
    """Raises this process's limit of open files to `wanted`, or as far as is allowed, and returns that number."""
    if sys.platform == "win32":
        return wanted
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if 0 <= soft < files:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    return files


@functools.cache
def most_connections() -> int:
    return min(MAX_CONNECTIONS, allow_open_files(2 * MAX_CONNECTIONS) - SPARE_FILES)


def _head_size(method: bytes, url: bytes, fields: list[tuple[bytes, bytes]]) -> int:
    """Measures a head as it is written out. Its reads would not do, as one may hold parts of several requests."""
    size = len(method) + len(url) + len(b"  HTTP/1.1\r\n\r\n") + len(b": \r\n") * len(fields)
    return size + sum(len(name) + len(value) for name, value in fields)


class Connection(HttpToolsProtocol):
    """Only notes the time as a request passes. The server calls `check_pace` once a second, so no call sets a timer."""

    _phase = _HEAD
    _since = 0.0
    _body_bytes = 0
    _head_bytes = 0  # in the reads since the parser last passed something on: an unfinished head, or a body's trailers
    _refusal: tuple[int, str] | None = None  # waits for the answers to earlier requests
    _unsent = 0  # bytes that wait for the reader
    _unsent_since = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(buffered(transport))
        self._since = time.monotonic()
        if len(self.connections) > most_connections():
            # Refusing the newcomer would let idle connections lock everybody out.
            others = [cast(Connection, each) for each in self.connections if each is not self]
            first = min(others, key=lambda each: (each._phase, each._since))
            refused = self if first._phase == _RESPONSE else first
            refused._refuse(503, "There are too many connections. Try again.")

    def data_received(self, data: bytes | memoryview) -> None:
        """Replaces uvicorn's, which drops the body of a request that offers an upgrade, as Java's POSTs do."""
        if self.parser is None:  # The connection is lost.
            return None
        self._unset_keepalive_if_required()
        while data and not self._refusal:
            self._head_bytes += len(data)
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserError:
                return self._refuse(400, _NOT_HTTP)
            except httptools.HttpParserUpgrade as upgrade:
                if self.parser.get_method() == b"CONNECT":
                    return self._refuse(400, _NOT_HTTP)
                data = self._restart_without_upgrade() + data[upgrade.args[0] :]
        if self._head_bytes > MAX_HEAD:
            self._refuse_head()

    def _restart_without_upgrade(self) -> bytes:
        """Starts a new parser, and returns the head for it to read again."""
        line = b"%s %s HTTP/%s\r\n" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        self._head_bytes = 0
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return line + b"".join(b"%s: %s\r\n" % field for field in self.headers if field[0] != b"upgrade") + b"\r\n"

    def _enter(self, phase: int) -> None:
        self._phase = phase
        self._since = time.monotonic()

    def on_message_begin(self) -> None:
        if self._phase == _NEXT_REQUEST:
            self._enter(_HEAD)
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if _head_size(self.parser.get_method(), self.url, self.headers) > MAX_HEAD:
            self._refuse_head()
            raise ValueError("the head is too large")  # This stops the parser.
        if self.parser.should_upgrade():
            return
        super().on_headers_complete()  # If it rejects the head, the phase must still be that of the earlier request.
        self._enter(_BODY)
        self._head_bytes = self._body_bytes = 0

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        self._body_bytes += len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._head_bytes = 0
        if self._phase == _BODY:
            self._phase = _RESPONSE
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._enter(_NEXT_REQUEST)
            if self._refusal:
                self._refuse(*self._refusal)
        super().on_response_complete()

    @property
    def awaits_request(self) -> bool:
        return self._phase in (_HEAD, _NEXT_REQUEST) and not self.transport.is_closing()

    def check_pace(self, now: float) -> None:
        unsent = self.transport.get_write_buffer_size()
        if not unsent or unsent != self._unsent:
            self._unsent = unsent
            self._unsent_since = now
        elif now - self._unsent_since > STALLED_READER_SEC:
            return self.transport.abort()
        waited = now - self._since
        if self._phase == _HEAD and waited > HEAD_SEC:
            self._refuse(408, f"The request's headers took over {HEAD_SEC} s to arrive.")
        elif self._phase == _NEXT_REQUEST and waited > KEEP_ALIVE_SEC:
            self.transport.close()
        elif self._phase == _BODY and (self.flow.read_paused or self.cycle.waiting_for_100_continue):
            self._since = now  # This side is the slow one.
        elif self._phase == _BODY and waited > BODY_SEC + self._body_bytes / BODY_BYTES_PER_SEC:
            self._refuse(408, f"The request's body arrives at under {BODY_BYTES_PER_SEC} bytes a second.")

    def _refuse_head(self) -> None:
        self._refuse(431, f"A request's address and headers may have {MAX_HEAD >> 10} KiB at most.")

    def _refuse(self, status: int, message: str) -> None:
        if self.transport.is_closing():
            return
        if self._phase == _RESPONSE:
            self._refusal = self._refusal or (status, message)
            return
        if not self.cycle or self.cycle.response_complete or not (self.cycle.response_started or self.pipeline):
            body = json.dumps({"error": message}).encode()
            fields = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(body)
            self.transport.write(f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n".encode() + fields + body)
        if self.cycle:
            self.cycle.disconnected = True
        self.connections.discard(self)
        if self.transport.get_write_buffer_size():
            self.transport.abort()
        else:
            self.transport.close()
