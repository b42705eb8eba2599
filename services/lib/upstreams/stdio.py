"""The stdio transport: one JSON message to a line."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from services.lib.tools import Failed, NotStarted
from services.lib.upstreams import messages
from services.lib.upstreams.connection import Connection
from services.lib.upstreams.launch import Launch
from services.lib.upstreams.messages import EDGE_BYTES, MAX_MESSAGE, TOO_LARGE, Json, replies_amid, reply_id
from services.lib.upstreams.process import GRACE_SEC, Process

log = logging.getLogger(__name__)

STDERR_KEPT = 16_384
STDERR_SHOWN = 2000
STRAY_LINES_LOGGED = 100
MAX_UNREAD = 64 << 20
LAST_OUTPUT_SEC = 0.25
EMBEDDED_SEC = 0.1
"""A reply amid other output may be a log's copy, so the true one has this long to come."""

_encode = msgspec.json.Encoder().encode


@dataclass
class LineSplitter:
    """Cuts a stream into lines. Of one that is too long it keeps only the two ends."""

    on_line: Callable[[bytes | bytearray], object]
    on_overlong: Callable[[bytes, bytes], object]
    longest: int = MAX_MESSAGE
    _held: bytearray = field(default_factory=bytearray)
    _head: bytes | None = None

    def feed(self, data: bytes) -> None:
        *lines, rest = data.split(b"\n")
        for line in lines:
            if not self._held and len(line) <= self.longest:
                self.on_line(line)
                continue
            self._hold(line)
            held, self._held = self._held, bytearray()
            head, self._head = self._head, None
            if head is None:
                self.on_line(held)
            else:
                self.on_overlong(head, bytes(held))
        if rest:
            self._hold(rest)

    @property
    def unfinished(self) -> bytearray:
        return self._held if self._head is None else bytearray()

    def _hold(self, data: bytes) -> None:
        self._held += data
        if self._head is None and len(self._held) > self.longest:
            self._head = bytes(self._held[:EDGE_BYTES])
        if self._head is not None:
            self._held = self._held[-EDGE_BYTES:]


class _Pipe(asyncio.Protocol):
    def __init__(self, on_data: Callable[[bytes], object]) -> None:
        self._on_data = on_data
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        self._on_data(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)


class Stdio:
    def __init__(self, name: str, launch: Launch, cwd: str, connection: Connection) -> None:
        self._name = name
        self._launch = launch
        self._connection = connection
        self._loop = asyncio.get_running_loop()
        self._process = Process(launch, cwd)
        self.pid = self._process.popen.pid
        self._stderr = b""
        self._strays = 0
        self._lines = LineSplitter(self._read_line, self._skip_overlong)
        self._embedded: list[Json] = []
        self._unsent: list[bytes] = []
        self._readers: list[asyncio.ReadTransport] = []
        self._stdin: asyncio.WriteTransport | None = None
        self._watching: asyncio.Task[None] | None = None

    async def open(self) -> None:
        popen = self._process.popen
        stdout = await self._read_pipe(popen.stdout, self._lines.feed)
        stderr = await self._read_pipe(popen.stderr, self._keep_stderr)
        self._stdin, _ = await self._loop.connect_write_pipe(asyncio.Protocol, popen.stdin)
        self._watching = asyncio.create_task(self._watch(stdout, stderr))

    async def _read_pipe(self, pipe: Any, on_data: Callable[[bytes], object]) -> asyncio.Future[None]:
        """The future that it returns is done once the pipe closes."""
        reader, protocol = await self._loop.connect_read_pipe(lambda: _Pipe(on_data), pipe)
        self._readers.append(reader)
        return protocol.closed

    def send(self, message: Json) -> None:
        """What one turn of the loop sends goes in one write."""
        if not self._unsent:
            unread = self._stdin.get_write_buffer_size() if self._stdin and not self._stdin.is_closing() else 0
            if unread > MAX_UNREAD:
                if "method" in message and "id" in message:
                    self._connection.end(message["id"], NotStarted("It has stopped reading. Try again later."))
                return
            self._loop.call_soon(self._flush)
        self._unsent.append(_encode(message) + b"\n")

    def abandon(self, id: int) -> None:
        self.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})

    async def close(self) -> None:
        descendants = self._process.descendants()
        if self._watching:
            self._watching.cancel()
        if self._stdin:
            self._flush()
            self._stdin.close()
        try:
            await self._process.stop(descendants)
        finally:
            for reader in self._readers:
                reader.close()

    def stderr_tail(self) -> str:
        tail = self._launch.redact(self._stderr.decode(errors="replace")).strip()[-STDERR_SHOWN:]
        return f". The end of its stderr:\n{tail}" if tail else ""

    def _flush(self) -> None:
        data, self._unsent = b"".join(self._unsent), []
        if self._stdin and not self._stdin.is_closing():
            self._stdin.write(data)

    def _keep_stderr(self, data: bytes) -> None:
        self._stderr = (self._stderr + data[-STDERR_KEPT:])[-STDERR_KEPT:]

    def _read_line(self, line: bytes | bytearray) -> None:
        if found := messages.read_messages(line):
            for message in found:
                self._connection.receive(message)
        elif b'"jsonrpc"' in line and (replies := replies_amid(line)):
            if not self._embedded:
                self._loop.call_later(EMBEDDED_SEC, self._pass_on_embedded)
            self._embedded += replies
        elif b'"jsonrpc"' in line and b'"method"' not in line and (id := reply_id(line, line)) is not None:
            self._connection.end(id, Failed("Its reply is not valid JSON on a line of its own. The call may have run."))
        elif line.strip() and self._strays < STRAY_LINES_LOGGED:
            self._strays += 1
            text = self._launch.redact(line[:STDERR_KEPT].decode(errors="replace"))[:500]
            log.info("server %s printed a line that is not MCP: %s", self._name, text)

    def _pass_on_embedded(self) -> None:
        replies, self._embedded = self._embedded, []
        for reply in replies:
            self._connection.receive(reply)

    def _skip_overlong(self, head: bytes, tail: bytes) -> None:
        if (id := reply_id(head, tail)) is not None:
            self._connection.end(id, Failed(TOO_LARGE))

    async def _watch(self, stdout: asyncio.Future[None], stderr: asyncio.Future[None]) -> None:
        ended: asyncio.Future[Any] = self._process.ended
        await asyncio.wait([ended, stdout], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([ended], timeout=GRACE_SEC)
        await asyncio.wait([stdout, stderr], timeout=LAST_OUTPUT_SEC)  # A child may hold them open.
        if not ended.done():
            how = "closed its output"
        elif (code := ended.result()) < 0:
            how = f"was killed by signal {-code}"
        else:
            how = f"exited with code {code}"
        try:
            self._embedded += replies_amid(self._lines.unfinished)
            self._pass_on_embedded()
        finally:
            self._connection.lose(f"It {how}{self.stderr_tail()}")
