"""A transport whose small writes of one turn of the loop leave together: each costs a system call and a wake-up."""

import asyncio
from typing import Any, cast

GATHERED_BYTES = 64 << 10


def gathering(transport: asyncio.BaseTransport) -> asyncio.Transport:
    return cast(asyncio.Transport, _Gathering(cast(asyncio.Transport, transport)))


class _Gathering:
    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._soon = transport, asyncio.get_running_loop().call_soon
        self._parts: list[bytes] = []
        self._size = 0
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        self._size += len(data)
        if self._size >= GATHERED_BYTES:  # At once, so that flow control sees it.
            self._flush()
            return self._transport.write(data)
        if not self._parts:
            self._soon(self._flush)
        self._parts.append(data)

    def write_eof(self) -> None:
        self._flush()
        self._transport.write_eof()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def abort(self) -> None:
        self._flush()
        self._transport.abort()

    def _flush(self) -> None:
        parts, self._parts, self._size = self._parts, [], 0
        if parts and not self.is_closing():
            self._transport.write(b"".join(parts))
