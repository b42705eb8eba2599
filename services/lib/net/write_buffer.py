"""A transport whose small writes of one turn of the loop leave together: each costs a system call and a wake-up."""

import asyncio
from typing import Any, cast

BUFFER_BYTES = 64 << 10


def buffered(transport: asyncio.BaseTransport) -> asyncio.Transport:
    return cast(asyncio.Transport, _BufferedTransport(cast(asyncio.Transport, transport)))


class _BufferedTransport:
    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._call_soon = asyncio.get_running_loop().call_soon
        self._parts: list[bytes] = []
        self._size = 0
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        self._size += len(data)
        if self._size >= BUFFER_BYTES:  # A large write leaves at once, so that flow control sees it.
            self._flush()
            return self._transport.write(data)
        if not self._parts:
            self._call_soon(self._flush)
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
        data = b"".join(self._parts)
        self._parts.clear()
        self._size = 0
        if data and not self.is_closing():
            self._transport.write(data)
