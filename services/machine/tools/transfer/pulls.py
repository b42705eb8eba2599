"""Asks the hub for pieces of a file, and asks again through a drop of either machine's connection."""

import asyncio
import time
from collections.abc import Callable

from bus_schema.calls import Failure
from bus_schema.codec import Undecodable, decode_message
from bus_schema.link import Pull, Pulled
from bus_schema.transfer import Piece
from services.lib.tools import Failed
from services.lib.tools.errors import as_exception
from services.machine.tools.context import Machine

ANSWER_SEC = 120
RETRY_SEC = 0.2
GIVE_UP_SEC = 3600


class Pulls:
    def __init__(self, machine: Machine) -> None:
        self._send: Callable[[Pull], object] | None = None
        self._waiting: dict[tuple[str, int], asyncio.Future[Pulled | None]] = {}

    def set_sender(self, send: Callable[[Pull], object] | None) -> None:
        """Takes a new connection, or None when it drops. What was asked on an earlier one is lost."""
        self._send = send
        for future in self._waiting.values():
            if not future.done():
                future.set_result(None)

    def receive(self, pulled: Pulled) -> None:
        future = self._waiting.get((pulled.call, pulled.offset))
        if future and not future.done():
            future.set_result(pulled)

    async def piece(self, call: str, offset: int, length: int) -> memoryview:
        give_up = time.monotonic() + GIVE_UP_SEC
        while time.monotonic() < give_up:
            match await self._ask(Pull(call, offset, length)):
                case None | Failure("not_started"):
                    await asyncio.sleep(RETRY_SEC)
                case Piece(data) if len(data) == length:
                    return data
                case Failure() as failure:
                    raise as_exception(failure)
                case _:
                    raise Failed("The other machine sent something else than the file. Nothing was saved.")
        raise Failed("The other machine has been out of reach for an hour. Nothing was saved; try again later.")

    async def _ask(self, pull: Pull) -> object:
        if not self._send:
            return None
        future = self._waiting[pull.call, pull.offset] = asyncio.get_running_loop().create_future()
        try:
            self._send(pull)
            pulled = await asyncio.wait_for(future, ANSWER_SEC)
            return pulled and decode_message(pulled.message)
        except TimeoutError:
            return None
        except Undecodable as error:
            return error
        finally:
            del self._waiting[pull.call, pull.offset]
