"""One held Redis connection. Commands that gather while it is busy leave together, and share one fsync."""

import asyncio
from typing import Any

import hiredis
from redis.asyncio import ConnectionPool
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError, ResponseError

from services.toolkit import NotStarted

Argument = str | bytes | int | float

SILENCE_SEC = 10
"""A Redis that says nothing for this long counts as gone. Blocking reads must be shorter."""


class BusDown(NotStarted):
    """Redis is out of reach. If `sent`, the command may have been applied all the same."""

    def __init__(self, cause: str, sent: bool = False) -> None:
        super().__init__(f"Hawser can't use its Redis ({cause.rstrip('.')}). Try again; `hawser doctor` says more.")
        self.cause, self.sent = cause, sent


class Wire:
    """Never repeats a command by itself: only the caller knows whether that is safe."""

    def __init__(self, url: str) -> None:
        pool = ConnectionPool.from_url(url, protocol=2, socket_timeout=None, retry=Retry(NoBackoff(), 0))
        self._connection = pool.make_connection()  # type: ignore[no-untyped-call]
        self._queue: list[tuple[bytes, asyncio.Future[Any]]] = []
        self._pump: asyncio.Task[None] | None = None

    def execute(self, *command: Argument) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        self._queue.append((hiredis.pack_command(command), future))  # type: ignore[arg-type]
        if self._pump is None:
            self._pump = asyncio.create_task(self._drain())
        return future

    async def close(self) -> None:
        if self._pump:
            self._pump.cancel()
        await self._connection.disconnect(nowait=True)

    async def _drain(self) -> None:
        try:
            while self._queue:
                batch, self._queue = self._queue, []
                await self._exchange(batch)
        finally:
            self._pump = None

    async def _exchange(self, batch: list[tuple[bytes, asyncio.Future[Any]]]) -> None:
        connection, sent = self._connection, False
        try:
            async with asyncio.timeout(SILENCE_SEC):
                if not connection.is_connected:
                    await connection.connect()
                sent = True
                await connection.send_packed_command(b"".join([packed for packed, _ in batch]), check_health=False)
                for _, future in batch:
                    try:
                        answer = await connection.read_response()
                    except ResponseError as error:
                        if not future.done():
                            future.set_exception(error)
                    else:
                        if not future.done():
                            future.set_result(answer)
        except (RedisError, OSError) as error:
            await connection.disconnect(nowait=True)
            for _, future in batch:
                if not future.done():
                    future.set_exception(BusDown(str(error) or "it does not answer", sent))
