"""One configured server: started, listed, and started again when it dies."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from services.lib.config.servers import Server
from services.lib.runtime.backoff import Backoff
from services.lib.runtime.tasks import Tasks
from services.lib.secrets.redact import redact_text
from services.lib.tools import Failed, NotStarted, digest
from services.lib.upstreams.connection import Connection
from services.lib.upstreams.dial import dial
from services.lib.upstreams.launch import Launch, prepare
from services.lib.upstreams.listing import Listing, load_listing, save_listing, with_side_lists, with_tools
from services.lib.upstreams.messages import Json, object_in
from services.lib.upstreams.subscriptions import Subscriptions, listen_forever

log = logging.getLogger(__name__)

STEADY_SEC = 30
LEAST_GAP_SEC = 0.2
"""Two starts are at least this far apart, however many callers ask for one."""
RELIST_GAP_SEC = 0.1
GAP_PER_TOOL_SEC = 0.001
"""Every worker reads a changed list, so a large server that keeps changing must not keep them busy."""
SIDE_LISTS_SEC = 10


def identity(server: Server) -> str:
    """Two settings that run the same process have one identity, so an edit of anything else restarts nothing."""
    return digest(server.command, server.args, server.env, server.cwd, server.url, server.headers, server.stateless)


class Upstream:
    def __init__(
        self, server: Server, folder: Path, on_change: Callable[[], object], inherited: Listing | None
    ) -> None:
        self.server = server
        self._on_change = on_change
        self._folder = folder / server.name
        self._listing_file = folder / f"{server.name}.json"
        self.state: Literal["ready", "failed", "not_started"] = "not_started"
        self.detail = "It is starting"
        self.listing = load_listing(self._listing_file, identity(server), inherited)
        self.resource_changes = 0
        self.launch = Launch([], {}, "", "", {}, [])
        self.subscriptions = Subscriptions()
        self._connection: Connection | None = None
        self._wanted = asyncio.Event()
        self._stale = asyncio.Event()
        self._settled: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    def connection(self) -> Connection | None:
        return self._connection if self._connection and not self._connection.lost.done() else None

    async def connected(self) -> Connection:
        """Waits for a start that is under way, and does not wait out a back-off."""
        if not self.connection:
            self._wanted.set()
            await asyncio.shield(self._settled)
        if not self.connection:
            raise NotStarted(f"Server {self.server.name} is not running, so nothing ran. {self.detail}")
        return self.connection

    async def refresh(self, restart: bool) -> None:
        if self.connection and restart:
            self.connection.lose("It was restarted by the owner")
        (self._stale if self.connection else self._wanted).set()
        await asyncio.shield(self._settled)
        if self.connection and self._stale.is_set():  # That listing began before this request.
            await asyncio.shield(self._settled)

    async def run(self) -> None:
        """Runs until it is cancelled. Any fault takes down this server's connection, and no more."""
        backoff = Backoff(first_sec=1, longest_sec=60)
        try:
            while True:
                began = time.monotonic()
                await self._run_once()
                if time.monotonic() - began > STEADY_SEC:
                    backoff.reset()
                await asyncio.sleep(began + LEAST_GAP_SEC - time.monotonic())
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wanted.wait(), backoff.next_delay())
        finally:
            self.detail = "It was stopped"
            self._settled.set_result(None)

    async def _run_once(self) -> None:
        connection = Connection(self._take_notice, lambda said: self.launch.redact(said))
        try:
            self.launch = prepare(self.server, os.environ)
            async with Tasks() as tasks, dial(connection, self.server, self.launch, self._folder, self._schema_of):
                if connection.stateless and (changes := _changes(connection)):
                    tasks.supervise(listen_forever(connection, changes))
                await self._list(connection)
                self._connection = connection
                self.detail = f"It was started again. Before that: {self.detail}" if self.state == "failed" else ""
                self.state = "ready"
                self._settle()
                tasks.supervise(self._follow_lists(connection))
                self._fail(await asyncio.shield(connection.lost))
        except Exception as error:
            if not isinstance(error, Failed | OSError):
                log.exception("server %s could not be kept", self.server.name)
            self._fail(str(error))
            self._settle()

    def _fail(self, why: str) -> None:
        why = redact_text(self.launch.redact(why))
        if self.state != "failed":
            log.warning("server %s failed. %s", self.server.name, why)
        self.state = "failed"
        self.detail = why
        self._announce()

    def _settle(self) -> None:
        """Wakes those who wait for a start or a listing."""
        self._wanted.clear()
        self._settled.set_result(None)
        self._settled = asyncio.get_running_loop().create_future()
        self._announce()

    def _announce(self) -> None:
        try:
            self._on_change()
        except Exception:  # It must not end `run`, or nothing would start this server again.
            log.exception("a change of server %s could not be offered", self.server.name)

    async def _list(self, connection: Connection) -> None:
        self._stale.clear()
        seconds = self.server.timeout_sec
        listing: Listing = await with_tools(self.listing, connection, seconds)
        listing = await with_side_lists(listing, connection, min(seconds, SIDE_LISTS_SEC))
        listing.instructions = self.launch.redact(listing.instructions)
        if (listing != self.listing or not self._listing_file.exists()) and not connection.lost.done():
            self.listing = listing
            await asyncio.to_thread(save_listing, self._listing_file, identity(self.server), listing)

    async def _follow_lists(self, connection: Connection) -> None:
        while True:
            await self._stale.wait()
            try:
                await self._list(connection)
            except Failed as error:
                log.info("server %s keeps its last list. %s", self.server.name, self.launch.redact(str(error)))
            if connection.lost.done():
                return
            self._settle()
            await asyncio.sleep(RELIST_GAP_SEC + GAP_PER_TOOL_SEC * len(self.listing.tools))

    def _take_notice(self, method: str, params: Json) -> None:
        if method == "notifications/resources/updated":
            self.subscriptions.note_update(str(params.get("uri")))
        elif method.endswith("/list_changed"):
            if method == "notifications/resources/list_changed":
                self.resource_changes += 1
            self._stale.set()

    def _schema_of(self, tool: str) -> Json:
        return next((object_in(each, "inputSchema") for each in self.listing.tools if each["name"] == tool), {})


def _changes(connection: Connection) -> Json:
    kinds = ("tools", "prompts", "resources")
    return {f"{kind}ListChanged": True for kind in kinds if object_in(connection.capabilities, kind).get("listChanged")}
