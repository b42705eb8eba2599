"""One held Redis connection. Commands that gather while it is busy leave together, and share one fsync."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import hiredis
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import DefaultParser
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError, ResponseError

from services.lib.tools import NotStarted

type Argument = str | bytes | int | float

SILENCE_SEC = 10
"""A Redis that says nothing for this long counts as gone. Blocking reads must be shorter."""
_UNFINISHED = object()


class BusDown(NotStarted):
    """Redis is out of reach. If `sent`, the command may have been applied all the same."""

    def __init__(self, cause: str, sent: bool = False) -> None:
        super().__init__(f"Hawser can't use its Redis ({cause.rstrip('.')}). Try again; `hawser doctor` says more.")
        self.cause = cause
        self.sent = sent


class CommandFailed(BusDown):
    """Redis answered with an error, as when it is full."""


class Connection:
    """It never repeats a command by itself: only the caller knows whether that is safe.

    redis-py dials and logs in. Its reading costs a task and several timers for each exchange, so `_Socket` reads.
    """

    def __init__(self, url: str, gate: asyncio.Semaphore | None = None) -> None:
        """Connections that share a `gate` dial a few at a time."""
        self._gate = gate or asyncio.Semaphore()
        pool = ConnectionPool.from_url(url, protocol=2, socket_timeout=None, retry=Retry(NoBackoff(), 0))
        self._dialler = pool.make_connection()  # type: ignore[no-untyped-call]
        self._commands: list[bytes] = []
        self._futures: list[asyncio.Future[Any]] = []
        self._socket: _Socket | None = None
        self._dialling: asyncio.Task[None] | None = None

    def execute(self, *command: Argument) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        self._commands.append(hiredis.pack_command(command))  # type: ignore[arg-type]
        future = loop.create_future()
        self._futures.append(future)
        if len(self._futures) == 1:
            loop.call_soon(self._send)
        return future

    async def close(self) -> None:
        self._take()
        if self._dialling:
            self._dialling.cancel()
        if self._socket:
            self._socket.waiting.clear()
        await self._dialler.disconnect(nowait=True)

    def _take(self) -> tuple[bytes, list[asyncio.Future[Any]]]:
        batch = b"".join(self._commands), self._futures
        self._commands, self._futures = [], []
        return batch

    def _send(self) -> None:
        if not self._futures or self._dialling:
            return
        if not self._socket or self._socket.transport.is_closing():
            self._dialling = asyncio.create_task(self._dial())
        elif not self._socket.waiting:
            self._socket.send(*self._take())

    async def _dial(self) -> None:
        try:
            await self._dialler.disconnect(nowait=True)
            async with self._gate, asyncio.timeout(SILENCE_SEC):
                await self._dialler.connect()
            # redis-py has no public way to the transport, so its upper version is pinned.
            self._socket = _Socket(self._dialler._writer.transport, self._send)
        except (RedisError, OSError) as error:
            _fail(self._take()[1], str(error), sent=False)
        finally:
            self._dialling = None
        self._send()


class _Socket(asyncio.Protocol):
    """One open socket. It gives each answer to the future of its command, and calls `on_idle` after the last."""

    def __init__(self, transport: asyncio.Transport, on_idle: Callable[[], None]) -> None:
        self.transport = transport
        self._on_idle = on_idle
        self.waiting: deque[asyncio.Future[Any]] = deque()
        self._reader = hiredis.Reader(replyError=DefaultParser.parse_error, notEnoughData=_UNFINISHED)
        self._loop = asyncio.get_running_loop()
        self._sent_at = 0.0
        self._watch = self._loop.call_later(SILENCE_SEC, self._check_silence)
        transport.set_protocol(self)

    def send(self, commands: bytes, futures: list[asyncio.Future[Any]]) -> None:
        self.waiting.extend(futures)
        self._sent_at = self._loop.time()
        self.transport.write(commands)

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        while self.waiting and (answer := self._reader.gets()) is not _UNFINISHED:
            if isinstance(answer, RedisError) and not isinstance(answer, ResponseError):  # It is still loading, say.
                return self._give_up(str(answer))
            future = self.waiting.popleft()
            if future.done():
                continue
            if isinstance(answer, ResponseError):
                future.set_exception(CommandFailed(str(answer).partition(" script: ")[0]))
            else:
                future.set_result(answer)
        if not self.waiting:
            self._on_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        self._give_up(str(exc or "it closed the connection"))

    def _check_silence(self) -> None:
        left = self._sent_at + SILENCE_SEC - self._loop.time() if self.waiting else SILENCE_SEC
        if left <= 0:
            return self._give_up("")
        self._watch = self._loop.call_later(left, self._check_silence)

    def _give_up(self, cause: str) -> None:
        self._watch.cancel()
        self.transport.abort()
        _fail(self.waiting, cause, sent=True)
        self.waiting.clear()
        self._on_idle()


def _fail(futures: Iterable[asyncio.Future[Any]], cause: str, sent: bool) -> None:
    for future in futures:
        if not future.done():
            future.set_exception(BusDown(cause or "it does not answer", sent))
