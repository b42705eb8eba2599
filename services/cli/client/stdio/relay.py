"""Reads and writes the client's pipes, which carry one JSON-RPC message a line."""

import asyncio
import codecs
import json
import os
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from bus_schema.mcp_protocol import INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR
from services.cli.client.stdio.session import INITIALIZED, LISTEN, Message, Session
from services.lib.net.mcp_http import revision_of
from services.lib.runtime.tasks import Tasks

MAX_LINE = 16 << 20


def _emit(message: Message) -> None:
    try:
        sys.stdout.buffer.write(json.dumps(message, separators=(",", ":")).encode() + b"\n")
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os._exit(0)


def _fail(id: Any, code: int, why: str) -> None:
    _emit({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": why}})


async def _lines() -> AsyncIterator[bytes]:
    """A thread reads them, which works for pipes, files and Windows alike. A line that is too long comes cut."""
    loop = asyncio.get_running_loop()
    queue = asyncio.Queue[bytes](1)

    def read() -> None:
        with open(0, "rb", closefd=False) as stdin:  # Python's own stdin would be locked at exit.
            line = b"\n"
            while line:
                line = rest = stdin.readline(MAX_LINE + 1)
                while rest and not rest.endswith(b"\n"):
                    rest = stdin.readline(MAX_LINE)
                asyncio.run_coroutine_threadsafe(queue.put(line), loop).result()

    threading.Thread(target=read, daemon=True).start()
    while line := await queue.get():
        if line.strip():
            yield line.removeprefix(codecs.BOM_UTF8)


def _parse(line: bytes) -> Message | None:
    """Answers a line that is no message with an error, and then returns None."""
    if len(line) > MAX_LINE:
        _fail(None, INVALID_REQUEST, f"A message may have {MAX_LINE >> 20} MiB at most. Send the content in parts.")
        return None
    try:
        message = json.loads(line)
        if isinstance(message, dict):
            return message
        _fail(None, INVALID_REQUEST, "That is not a JSON-RPC message. Send one object a line.")
    except ValueError, RecursionError:
        _fail(None, PARSE_ERROR, "That line is not JSON. Send one JSON-RPC message a line.")
    return None


async def _forward(session: Session, message: Message) -> None:
    try:
        await session.send(message)
    except Exception as error:  # Whatever went wrong, the client must not wait for ever.
        print(f"hawser: {error}", file=sys.stderr)
        if {"id", "method"} <= message.keys():
            _fail(message["id"], INTERNAL_ERROR, str(error))


async def relay() -> None:
    """Runs until stdin ends and all that was asked is answered."""
    asked: dict[str, tuple[Message, asyncio.Task[None]]] = {}
    listening = None
    async with aclosing(Session(_emit)) as session, Tasks() as tasks:
        async for line in _lines():
            if (message := _parse(line)) is None:
                continue
            method, params = message.get("method"), message.get("params")
            asked = {id: (request, task) for id, (request, task) in asked.items() if not task.done()}
            if method in ("initialize", INITIALIZED["method"]):
                await _forward(session, message)  # Nothing may overtake these.
                if method != "initialize" and not listening:
                    listening = tasks.supervise(session.listen())
            elif method == "notifications/cancelled" and isinstance(params, dict):
                if cancelled := asked.pop(repr(params.get("requestId")), None):
                    tasks.spawn(_cancel(session, message, *cancelled))
            else:
                task = tasks.spawn(_forward(session, message))
                if method and "id" in message:
                    asked[repr(message["id"])] = message, task
        await asyncio.gather(*(task for message, task in asked.values() if message["method"] != LISTEN))


async def _cancel(session: Session, notice: Message, request: Message, task: asyncio.Task[None]) -> None:
    """Without a session, hanging up is how a request is cancelled."""
    if not revision_of(request):
        await _forward(session, notice)
    task.cancel()
